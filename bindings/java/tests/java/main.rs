//! Runs the Java programs in `tests/programs` against a jar of the library that cargo has just built.
#![cfg(unix)]

mod jar;
mod sharing;

use std::fs;

use jar::{PACKAGE, java, javac, run};

#[test]
#[ignore = "needs a JDK: run scripts/test"]
fn permits() {
    run(java().args(["-Xcheck:jni", "Suite", "Permits"]));
}

#[test]
#[ignore = "needs a JDK: run scripts/test"]
fn executors_and_fan_outs() {
    run(java().args(["Suite", "Tasks"]));
}

#[test]
#[ignore = "needs a JDK: run scripts/test"]
fn waiters_do_not_pin_their_carrier() {
    let one =
        ["parallelism", "maxPoolSize"].map(|it| format!("-Djdk.virtualThreadScheduler.{it}=1"));
    run(java().args(one).args(["Suite", "OneCarrier"]));
}

#[test]
#[ignore = "needs a JDK: run scripts/test"]
fn a_store_outage_reaches_the_logger() {
    run(java().args(["Suite", "Outage"]));
}

#[test]
#[ignore = "needs a JDK and H2: run scripts/test"]
fn jdbc_queries_keep_to_the_limit() {
    run(java().args(["Suite", "Jdbc"]));
}

#[test]
#[ignore = "needs a JDK: run scripts/test"]
fn the_guides_examples_run() {
    let guide = fs::read_to_string(format!("{PACKAGE}/../../docs/java.md")).unwrap();
    let examples = guide.split("```java\n").skip(1).map(|it| it.split("```").next().unwrap());
    let blocks: String = examples.map(|example| format!("{{\n{example}}}\n")).collect();
    assert!(blocks.contains("assert "));
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("Guide.java");
    let imports = "import io.tidegate.*; import java.time.*; import java.util.*;";
    let main = "public static void main(String[] arguments) throws Exception";
    fs::write(&source, format!("{imports} class Guide {{ {main} {{ {blocks} }} }}")).unwrap();
    run(javac().arg(source));
    run(java().args(["-ea", "Guide"]).env("TIDEGATE_HOST_DIR", directory.path().join("host")));
}

#[test]
fn the_pom_has_the_crates_version() {
    let version = format!("<version>{}</version>", env!("CARGO_PKG_VERSION"));
    assert!(include_str!("../../pom.xml").contains(&version));
}

#[test]
fn java_knows_every_reason() {
    let source = include_str!("../../java/io/tidegate/Reason.java");
    let names: Vec<_> = source.lines().map(|line| line.trim().trim_end_matches(',')).collect();
    for reason in tidegate::Reason::ALL {
        assert!(names.contains(&reason.as_str().to_uppercase().as_str()), "{reason}");
    }
}
