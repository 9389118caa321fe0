//! Has the loader start the shim before any other library, whose constructors may already open files and sockets.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst,-z,nodelete,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
