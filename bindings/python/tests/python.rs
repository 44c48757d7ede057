//! Runs the Python package's tests against the extension module that cargo has just built.
#![cfg(all(unix, feature = "extension"))]

use std::{
    env::{self, consts},
    fs,
    path::Path,
    process::Command,
};

#[test]
#[ignore = "needs Python, its packages and Redis: run scripts/test"]
fn the_python_package_passes_its_tests() {
    let tools = env::var("TIDEGATE_TEST_TOOLS").expect("scripts/test sets TIDEGATE_TEST_TOOLS");
    let (root, this) = (Path::new(env!("CARGO_MANIFEST_DIR")), env::current_exe().unwrap());
    let built = format!("{}tidegate_python{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let module = root.join("python/tidegate/_native.abi3.so");
    // Writing over a module that a process has loaded would crash that process.
    let _ = fs::remove_file(&module);
    fs::copy(this.with_file_name(built), module).unwrap();

    let status = Command::new(Path::new(&tools).join("python/bin/python"))
        .args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout=120", "tests"])
        .current_dir(root)
        .env("PYTHONPATH", root.join("python"))
        .env("TIDEGATE_BINARY", this.parent().unwrap().with_file_name("tidegate"))
        .status();
    assert!(status.unwrap().success());
}
