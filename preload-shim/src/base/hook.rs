//! Defines a function in place of the C library's, and finds the one that it hides.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use super::Name;

/// `hook!(a, b => |real, x: T| -> R { .. })` exports `a` and `b`, in each of which `real` is its hidden namesake.
/// After `late`, that is looked up on first use, for functions that some versions of the C library lack.
///
/// A variadic function is declared with its longest list of arguments, which both processors pass alike.
macro_rules! hook {
    (late $($name:ident),+ => $($rest:tt)*) => { hook!(@each ".data" [$($name)+] {$($rest)*}); };
    ($($name:ident),+ => $($rest:tt)*) => { hook!(@each "sentinel_hidden" [$($name)+] {$($rest)*}); };
    (@each $section:literal [$($name:ident)+] $rest:tt) => { $(hook!(@one $section $name $rest);)+ };
    (@one $section:literal $name:ident {|$real:ident $(, $argument:ident: $type:ty)*| -> $result:ty $body:block}) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            use $crate::base::hook::Hidden;
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            #[unsafe(link_section = $section)]
            static HIDDEN: Hidden = Hidden::new(concat!(stringify!($name), "\0"));
            let $real = core::mem::transmute::<*mut core::ffi::c_void, Function>(HIDDEN.address());
            $body
        }
    };
}

/// A function of the next library that has its name.
pub(crate) struct Hidden {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Hidden {
    /// The name ends in NUL.
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(core::ptr::null_mut()) }
    }

    /// Looks them all up at the start, since `dlsym` takes a lock.
    pub(crate) fn find_all() {
        unsafe extern "C" {
            static __start_sentinel_hidden: u8;
            static __stop_sentinel_hidden: u8;
        }
        let (start, end) = (&raw const __start_sentinel_hidden, &raw const __stop_sentinel_hidden);
        // SAFETY: the linker puts these symbols around the section, which holds only `Hidden`s.
        let all = unsafe { core::slice::from_raw_parts(start.cast(), (end.addr() - start.addr()) / size_of::<Self>()) };
        all.iter().for_each(|hidden| _ = Self::find(hidden));
    }

    #[inline]
    pub(crate) fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.find() } else { address }
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        // glibc 2.34 took in the resolver's libraries, and dropped the underscores from their names.
        let names: [Name; 2] = [self.name.as_ptr().cast(), self.name.trim_start_matches('_').as_ptr().cast()];
        let saved = errno();
        // SAFETY: every name ends in NUL.
        let address = unsafe {
            let old = [c"libresolv.so.2", c"libanl.so.1"].into_iter();
            let libraries =
                old.map(|name| libc::dlopen(name.as_ptr(), libc::RTLD_LAZY)).filter(|found| !found.is_null());
            let libraries = [libc::RTLD_NEXT].into_iter().chain(libraries);
            let mut found = libraries.flat_map(|library| names.iter().map(move |&name| libc::dlsym(library, name)));
            found.find(|address| !address.is_null()).unwrap_or(missing as *mut c_void)
        };
        set_errno(saved);
        self.address.store(address, Relaxed);
        address
    }
}

extern "C" fn missing() -> isize {
    fail(libc::ENOSYS)
}

pub(crate) fn errno() -> c_int {
    // SAFETY: every thread has one.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(error: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = error };
}

/// Fails as a C function does.
pub(crate) fn fail<T: From<i8>>(error: c_int) -> T {
    set_errno(error);
    T::from(-1)
}
