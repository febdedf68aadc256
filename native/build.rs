fn main() {
    // The progress thread outlives any class loader, so its code must never be unmapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
