//! The commands that print and exit.

use crate::harness::run;

#[tokio::test]
async fn completions_are_printed_for_each_shell() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let ran = run(&["completions", shell]).await;
        assert_eq!(ran.code, Some(0));
        assert!(ran.stdout.contains("log-level"), "{shell}");
    }
}
