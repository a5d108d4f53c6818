fn main() {
    // The runtime's threads outlive a `dlclose`, and must not wait for the dynamic loader's lock.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,--wrap=__cxa_thread_atexit_impl");
}
