//! Byte streams between processes.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::BoxFuture;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub trait Listener: Send {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>>;
    fn port(&self) -> u16;
}

/// A socket belongs to the thread pool (workers or control) on which it was made.
pub trait Network: Send + Sync {
    /// An empty `host` means every interface, and port 0 any free port.
    fn listen<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    /// Resolves `host` afresh. The error is `ConnectionRefused` only if every address refused.
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;

    /// The addresses that connections from `host` may come from.
    fn addresses_of<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move { Ok(vec![host.parse().map_err(io::Error::other)?]) })
    }

    /// The name to advertise for a listener that has none.
    fn host_name(&self) -> String;
}
