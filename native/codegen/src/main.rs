//! `verbena-codegen HEADER JAVA` writes the C header and the Java class `Abi`.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;

#[allow(dead_code, reason = "the generator reads offsets, not fields")]
#[path = "../../src/abi"]
mod abi {
    pub mod codes;
    pub mod exported;
    pub mod layout;
    pub mod records;
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [header, java] = arguments.as_slice() else {
        return Err("usage: verbena-codegen HEADER JAVA".into());
    };
    write_header(Path::new(header))?;
    std::fs::write(java, java_constants()?)?;
    Ok(())
}

fn write_header(path: &Path) -> Result<(), Box<dyn Error>> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(here.join("cbindgen.toml"))?)
        .with_src(here.join("../src/abi/layout.rs"))
        .with_src(here.join("../src/exports.rs"))
        .generate()?
        .write_to_file(path);
    Ok(())
}

fn java_constants() -> Result<String, std::fmt::Error> {
    let mut text = String::from(
        "// Generated from native/src/abi by verbena-codegen. Do not edit.\n\
         package io.verbena.internal.jni;\n\npublic final class Abi {\n",
    );
    writeln!(
        text,
        "    public static final long FINGERPRINT = {}L;",
        abi::exported::fingerprint()
    )?;
    for (name, value) in abi::exported::constants() {
        writeln!(text, "    public static final int {name} = {value};")?;
    }
    text.push_str("\n    private Abi() {}\n}\n");
    Ok(text)
}
