fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libironstone_hip.so");
    // The runtime's threads and exit handlers outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
