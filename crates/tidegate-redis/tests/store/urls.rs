//! URLs as people type them. Nothing here connects.

use std::time::Duration;

use tidegate_redis::Store;

#[test]
fn each_form_names_its_servers_and_shows_no_secret() {
    for (url, servers) in [
        ("redis://cache", "cache:6379"),
        (" cache:7000\n", "cache:7000"),
        ("VALKEY://:secret@cache/", "cache:6379"),
        ("rediss://secret@[::1]:7000/2", "::1:7000"),
        ("redis://user:se@cr/et?secret@cache", "cache:6379"),
        ("redis+cluster://a:7000, b", "a:7000,b:6379"),
        ("redis+sentinel://:secret@a,b:1/main/0?sentinel_password=secret", "a:26379,b:1/main"),
        ("unix:///run/redis.sock?pass=secret", "/run/redis.sock"),
    ] {
        let shown = format!("{:?}", Store::new(url).unwrap());
        assert!(shown.contains(&format!("{servers:?}")) && !shown.contains("secret"), "{shown}");
    }
}

#[test]
fn each_mistake_is_named_and_shows_no_secret() {
    for (url, problem) in [
        ("", "has no host"),
        ("http://:secret@cache", "must begin with redis://"),
        ("redis://user:secret", "host or port"),
        ("redis://:secret@cache:99999", "host or port"),
        ("cache:6380,password=secret=,ssl=True", "is a connection string"),
        ("cache:6380,pwd=secret", "host or port"),
        ("/run/redis.sock", "as in unix:///"),
        ("redis://cache/secret", "not a database number"),
        ("redis://cache?secret=1", "has an option other than"),
        ("redis://cache?sentinel_password=secret", "does not begin with redis+sentinel://"),
        ("redis://:secret@cache?ca=ca.pem", "does not begin with rediss://"),
        ("redis+sentinel://a/main?sentinel_password=a@secret/b", "write it as %40"),
        ("redis+sentinel://:secret@a", "must name the master"),
        ("rediss://:secret@cache?ca=missing.pem", "the ca file \"missing.pem\": No such file"),
        ("rediss://:secret@cache?ca=Cargo.toml", "not PEM"),
        ("rediss://:secret@cache?key=key.pem", "both cert and key"),
    ] {
        let error = Store::new(url).unwrap_err().to_string();
        assert!(error.contains(problem) && !error.contains("secret"), "{url}: {error}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_the_errors_source() {
    let error = Store::new("rediss://cache?ca=missing.pem").unwrap_err();
    let source = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().kind(), std::io::ErrorKind::NotFound);
}

/// A second provider among rustls's features makes `ClientConfig::builder()` panic in any crate.
#[test]
fn a_tls_provider_comes_only_with_the_feature_that_names_it() {
    for (features, expected) in
        [("", [false, false]), ("tls", [true, false]), ("tls-ring", [true, true])]
    {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args([
            "tree",
            "--frozen",
            "-p",
            "tidegate-redis",
            "-e",
            "normal",
            "--prefix",
            "none",
        ]);
        let tree = cargo.args(["--features", features]).output().unwrap();
        assert!(tree.status.success(), "{tree:?}");
        let tree = String::from_utf8(tree.stdout).unwrap();
        assert_eq!(
            ["\nrustls v", "\nring v"].map(|name| tree.contains(name)),
            expected,
            "{features}"
        );
        assert!(!tree.contains("aws-lc"));
    }
}

#[test]
fn a_lease_out_of_range_is_refused() {
    for lease in [Duration::ZERO, Duration::MAX] {
        let error = Store::new("redis://cache").unwrap().lease(lease).unwrap_err();
        assert!(error.to_string().starts_with("the lease must be from 100ms to 1h"));
    }
}
