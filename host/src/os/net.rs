use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use super::zero_copy::ZeroCopyStream;
use crate::BoxFuture;
use crate::net::{Listener, Network, Stream};

const DEFAULT_BACKLOG: u32 = 4096;

/// For listening sockets and the connections that they accept. `None` leaves a buffer to the
/// kernel's own tuning.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketOptions {
    pub send_buffer_bytes: Option<u32>,
    pub receive_buffer_bytes: Option<u32>,
    pub backlog: Option<u32>,
}

pub struct OsNetwork(pub SocketOptions);

impl OsNetwork {
    fn bind(&self, address: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            SockRef::from(&socket).set_only_v6(false)?;
        }
        socket.set_reuseaddr(true)?;
        if let Some(bytes) = self.0.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.0.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        socket.bind(address)?;
        let socket = socket.listen(self.0.backlog.unwrap_or(DEFAULT_BACKLOG))?;
        Ok(Box::new(OsListener { port: socket.local_addr()?.port(), socket }))
    }
}

impl Network for OsNetwork {
    fn listen<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            if !host.is_empty() {
                return self.bind(resolve(host, port).await?[0]);
            }
            match self.bind((Ipv6Addr::UNSPECIFIED, port).into()) {
                // Many containers have no IPv6.
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    self.bind((Ipv4Addr::UNSPECIFIED, port).into())
                }
                bound => bound,
            }
        })
    }

    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let mut failure = io::Error::from(io::ErrorKind::ConnectionRefused);
            for address in resolve(host, port).await? {
                match TcpStream::connect(address).await {
                    // TCP lets a dial of a closed loopback port meet itself.
                    Ok(stream) if stream.local_addr().is_ok_and(|own| own == address) => {}
                    Ok(stream) => return prepared(stream),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        })
    }

    fn addresses_of<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move {
            Ok(resolve(host, 0).await?.iter().map(|it| it.ip().to_canonical()).collect())
        })
    }

    fn host_name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }
}

/// At least one address, with IPv4 first, as Java picks them.
async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<SocketAddr> = lookup_host((host, port)).await?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() {
        return Err(io::Error::other(format!("{host} has no address")));
    }
    Ok(addresses)
}

fn prepared(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_keepalive(true)?;
    Ok(Box::new(ZeroCopyStream(stream)))
}

struct OsListener {
    socket: TcpListener,
    port: u16,
}

impl Listener for OsListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, peer) = self.socket.accept().await?;
            Ok((prepared(stream)?, SocketAddr::new(peer.ip().to_canonical(), peer.port())))
        })
    }

    fn port(&self) -> u16 {
        self.port
    }
}
