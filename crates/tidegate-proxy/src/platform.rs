//! What differs between operating systems' TCP sockets.

use tokio::{io::Interest, net::TcpStream};

/// Whether a read that did not fill its buffer has emptied the socket.
pub const SHORT_READ_EMPTIES: bool = cfg!(unix);

/// Ready at the peer's FIN or reset, even behind bytes that have not been read.
pub async fn closed(stream: &TcpStream) {
    // The socket is not registered for urgent data, so all that meets this interest is a close.
    #[cfg(target_os = "linux")]
    let _ = stream.ready(Interest::PRIORITY).await;
    #[cfg(not(target_os = "linux"))]
    while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}
