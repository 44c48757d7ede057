//! The reference is complete, and the examples on the pages about the binary work.

use tokio::process::Command;

use crate::harness::{ConfigFile, Dependency, Tidegate, finish, from_repository, run};

fn page(name: &str) -> String {
    from_repository(&format!("docs/{name}"))
}

fn blocks<'a>(page: &'a str, fence: &str) -> Vec<&'a str> {
    let found: Vec<_> =
        page.split(fence).skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!found.is_empty());
    found
}

#[tokio::test]
async fn the_reference_has_every_flag_and_key() {
    let (help, page) = (run(&["proxy", "--help"]).await.stdout, page("config.md"));
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let mut names: Vec<_> = flags.map(|flag| format!("`--{flag}")).collect();
    for table in ["", "[store]", "[gates.a]", "[upstreams.a]", "[keys.a]", "[[routes]]"] {
        let refusal = ConfigFile::new(format!("{table}\nzzz = 1")).check(&[]).await.stderr;
        let keys = refusal.split_once("choose from ").unwrap().1.lines().next().unwrap();
        names.extend(keys.split(", ").map(|key| format!("`{key}`")));
    }
    names.retain(|name| !page.contains(name));
    assert_eq!(names, [""; 0]);
}

#[tokio::test]
async fn the_references_files_are_valid() {
    for block in blocks(&["config.md", "models.md", "pools.md"].map(page).concat(), "```toml\n") {
        let ran = ConfigFile::new(block)
            .check(&[("API_KEY", "key"), ("SEARCH_KEY", "a"), ("BATCH_KEY", "b")])
            .await;
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn the_sizing_pages_output_is_what_size_prints() {
    for block in blocks(&page("sizing.md"), "```console\n$ tidegate ") {
        let (line, output) = block.split_once('\n').unwrap();
        assert_eq!(run(&line.split(' ').collect::<Vec<_>>()).await.stdout, output);
    }
}

#[tokio::test]
#[ignore = "needs Python and Node; run scripts/test"]
async fn the_client_programs_get_all_their_calls_through_four_slots() {
    let mut programs =
        vec![("python", "burst.py", "python3".into()), ("js", "burst.mjs", "node".into())];
    programs
        .extend(std::env::var_os("TIDEGATE_TEST_JAVA").map(|java| ("java", "Burst.java", java)));
    let (page, folder) = (page("clients.md"), tempfile::tempdir().unwrap());
    for (language, file, runner) in programs {
        let dependency = Dependency::start().await;
        let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 4 --queue 190").await;
        let file = folder.path().join(file);
        std::fs::write(&file, blocks(&page, &format!("```{language}\n"))[0]).unwrap();
        let mut command = Command::new(runner);
        command.arg(file).arg(format!("http://{address}/hold")).env("no_proxy", "127.0.0.1");

        let (ran, ()) = tokio::join!(finish(&mut command), async {
            proxy.until("default", |gate| gate["rejected"].as_u64() > Some(0)).await;
            dependency.until(|seen| seen.running == 4).await;
            dependency.release_all();
        });
        assert_eq!(ran.stdout, "200 succeeded\n", "{language}: {}", ran.stderr);
        let seen = dependency.seen();
        assert_eq!((seen.peak, seen.paths.len()), (4, 200), "{language}");
    }
}
