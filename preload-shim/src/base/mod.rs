//! What a hook has in place of a standard library.

#[macro_use]
pub(crate) mod hook;
#[macro_use]
pub(crate) mod kernel;
pub(crate) mod room;

use core::ffi::{CStr, c_char};

/// A C string, or null.
pub(crate) type Name = *const c_char;
/// A list of C strings that ends with null, or null.
pub(crate) type Names = *const Name;

/// Null counts as empty.
pub(crate) unsafe fn text<'a>(name: Name) -> &'a CStr {
    if name.is_null() { c"" } else { CStr::from_ptr(name) }
}

pub(crate) unsafe fn texts<'a>(names: Names) -> impl Iterator<Item = &'a CStr> + Clone {
    (0..).map_while(move |index| (!names.is_null() && !(*names.add(index)).is_null()).then(|| text(*names.add(index))))
}

/// The last component of a path.
pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()).unwrap_or_default()
}
