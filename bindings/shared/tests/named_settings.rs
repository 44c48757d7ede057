//! Settings that are given by name.

use tidegate_bindings::{Opened, open};

fn open_with(settings: &[(&str, &str)]) -> Result<Opened, String> {
    let owned = settings.iter().map(|&(name, text)| (name.into(), text.into()));
    open("tools", &owned.collect::<Vec<_>>(), None)
}

#[test]
fn settings_read_as_in_the_config_file() {
    let opened = open_with(&[("limit", "auto:2-8"), ("rate", "5/s"), ("breaker", "True")]);
    let settings = opened.unwrap().gate.settings();
    assert_eq!(settings.limit, Some(tidegate::Limit::Adaptive { min: 2, max: 8 }));
    assert_eq!(settings.rate, Some(tidegate::Rate::per_second(5)));
    assert_eq!(settings.breaker, Some(true));
}

#[test]
fn a_wrong_setting_is_named() {
    let wrong = [("limt", "4"), ("rate", "fast"), ("redis", "ftp://a"), ("lease", "5s")];
    for (name, text) in wrong {
        let error = open_with(&[("limit", "4"), (name, text)]).unwrap_err();
        assert!(error.starts_with(&format!("`{name}`")), "{error}");
    }
}
