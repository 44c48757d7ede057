//! Binding the process's listeners, and saying where they are.

use std::net::SocketAddr;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};

/// A burst of callers waits here to be accepted. The system lowers it to its own maximum.
const BACKLOG: u32 = 65_535;

/// Binds `address`, and logs `{what} listening on http://…` with the port that it got.
pub async fn listen(what: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::from_std(bind(what, address)?)?;
    announce(what, listener.local_addr()?);
    Ok(listener)
}

/// Binds `address` for a listener that is not ready to be announced.
pub fn bind(what: &str, address: SocketAddr) -> anyhow::Result<std::net::TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows, reuse would let two processes share the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    bind().with_context(|| format!("the {what} listener cannot use {address}"))
}

/// Logs that a listener is ready.
pub fn announce(what: &str, address: SocketAddr) {
    crate::logs::announce(format_args!("{what} listening on http://{address}"));
}
