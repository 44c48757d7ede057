//! Building the jar and the test programs once, and running them with nothing else of the checkout.

use std::{
    env::{self, consts},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/java");

static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
    let _ = fs::remove_dir_all(BUILT);
    let mut build = Command::new(format!("{PACKAGE}/../../scripts/build-jar"));
    run(build.arg(library("tidegate_java")).arg(BUILT).env("JAVA_HOME", java_home()));
    let class_path = format!("{BUILT}/tidegate.jar:{BUILT}/classes:/usr/share/java/h2.jar");
    let programs = fs::read_dir(format!("{PACKAGE}/tests/programs")).unwrap();
    let programs = programs.map(|entry| entry.unwrap().path());
    run(compiler(&class_path).args(programs.filter(|it| it.extension() == Some("java".as_ref()))));
    class_path
});

/// A dynamic library of the workspace, which cargo has built beside this test.
pub fn library(name: &str) -> PathBuf {
    let file = format!("{}{name}{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    env::current_exe().unwrap().with_file_name(file)
}

pub fn tool(path: &str) -> PathBuf {
    let tools = env::var("TIDEGATE_TEST_TOOLS").expect("scripts/test sets TIDEGATE_TEST_TOOLS");
    Path::new(&tools).join(path)
}

fn java_home() -> PathBuf {
    tool("jdk/lib/jvm")
}

fn compiler(class_path: &str) -> Command {
    let mut javac = Command::new(java_home().join("bin/javac"));
    javac.args(["-cp", class_path, "-d", &format!("{BUILT}/classes")]);
    javac
}

pub fn javac() -> Command {
    compiler(&CLASS_PATH)
}

pub fn java() -> Command {
    let mut java = Command::new(java_home().join("bin/java"));
    java.args(["-Xmx512m", "-cp", &CLASS_PATH]).current_dir(env::temp_dir());
    java
}

#[track_caller]
pub fn run(command: &mut Command) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !said.contains("WARNING in native"), "{said}");
}
