//! The command line's top level.

use std::{io::Write, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    config::{Config, Mistake, ProxyFlags},
    demo, host, lab,
    logs::{self, Level, LogFlags},
    sidecar, size,
};

const START_HERE: &str = "\
Start here:
  tidegate demo
  tidegate proxy --upstream http://127.0.0.1:11434 --limit 4
  tidegate mcp --limit 4 -- COMMAND [ARG]...
  tidegate run --name NAME --limit 4 -- COMMAND [ARG]...";

/// Holds callers to what a dependency can take, and tells the rest why and when to come back.
#[derive(Parser)]
#[command(name = "tidegate", version, max_term_width = 100, after_help = START_HERE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Send a burst to a small dependency, without a gate and with one
    Demo(demo::Flags),
    /// Gate the HTTP, gRPC and WebSocket calls of clients in any language
    Proxy(Box<ProxyFlags>),
    /// Check a config file, and print what it sets up
    Check {
        /// The TOML file that `proxy --config` would read
        file: PathBuf,
    },
    /// Try settings in a browser, on the real gate and a simulated dependency
    Lab(lab::Flags),
    /// Work out a limit and a queue from throughput and latency
    Size(size::Flags),
    /// Start an MCP server, and bound the tool calls that reach it over stdio
    Mcp(Box<crate::mcp::Args>),
    /// Wait for a permit that this machine's processes share, and run a command
    Run(Box<host::RunArgs>),
    /// Show who holds and who waits, at this machine's shared gates or in one process
    Status(host::StatusFlags),
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(flags) => demo::run(flags).await,
            Self::Proxy(flags) => sidecar::run(*flags).await,
            Self::Check { file } => print(Config::read(&file)?.to_string()),
            Self::Lab(flags) => lab::run(flags).await,
            Self::Size(flags) => print(size::report(&flags)?),
            Self::Mcp(args) => crate::mcp::run(*args).await,
            Self::Run(_) => unreachable!("it is prepared before any thread starts"),
            Self::Status(flags) => print(host::status(flags).await?),
            Self::Completions { shell } => completions(shell),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let (logs, result) = match cli.command {
        Command::Run(args) => {
            let run = host::Run::prepare(*args);
            // Standard error is the command's.
            (logs::start(&cli.logs, Level::Warn), run.and_then(|run| block_on(run.finish())))
        }
        // The demo's proxies would talk over its table.
        demo @ Command::Demo(_) => (logs::start(&cli.logs, Level::Error), block_on(demo.run())),
        command => (logs::start(&cli.logs, Level::Info), block_on(command.run())),
    };
    result.unwrap_or_else(|error| {
        logs.fatal(&error, error.downcast_ref().map_or("", Mistake::excerpt));
        ExitCode::FAILURE
    })
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A read of stdin or a name lookup may never return, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    result
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tidegate", &mut script);
    print(script)
}

/// Unlike `print!`, this does not panic at a closed pipe.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<ExitCode> {
    std::io::stdout().write_all(text.as_ref())?;
    Ok(ExitCode::SUCCESS)
}
