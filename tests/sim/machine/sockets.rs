//! The network, as one process sees it. Machine 3 has the name `n3`.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use host::BoxFuture;
use host::net::{Listener, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::network::{Backlog, DIALLER, EndId, Packet, Phase, SERVER};
use super::{Life, Network};

#[derive(Clone)]
pub struct Sockets {
    pub network: Network,
    pub life: Arc<Life>,
}

impl host::net::Network for Sockets {
    fn listen<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let backlog = Backlog { owner: self.life.number, ..Backlog::default() };
            let taken = self.network.lock().listeners.insert((self.life.machine, port), backlog);
            assert!(taken.is_none(), "port {port} is in use");
            Ok(Box::new(Port { sockets: self.clone(), port }) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            if self.life.is_over() {
                return std::future::pending().await;
            }
            let machine = host.strip_prefix('n').and_then(|it| it.parse().ok());
            let machine = machine.unwrap_or_else(|| panic!("no machine has the name {host:?}"));
            let id = self.network.lock().dial(&self.life, machine, port);
            let socket = Socket { sockets: self.clone(), id };
            poll_fn(|context| {
                let state = &mut *self.network.lock();
                let end = state.end(id);
                match end.phase {
                    Phase::Dialling => end.reader = Some(context.waker().clone()),
                    Phase::Reset => return Poll::Ready(Err(ErrorKind::ConnectionRefused)),
                    _ => return Poll::Ready(Ok(())),
                }
                Poll::Pending
            })
            .await?;
            Ok(Box::new(socket) as Box<dyn Stream>)
        })
    }

    fn host_name(&self) -> String {
        format!("n{}", self.life.machine)
    }
}

struct Port {
    sockets: Sockets,
    port: u16,
}

impl Listener for Port {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(poll_fn(|context| {
            let state = &mut *self.sockets.network.lock();
            let backlog = state.listeners.get_mut(&(self.sockets.life.machine, self.port)).unwrap();
            let Some(id) = backlog.waiting.pop_front() else {
                backlog.acceptor = Some(context.waker().clone());
                return Poll::Pending;
            };
            let peer = ([10, 0, 0, state.end((id, DIALLER)).machine as u8], id as u16).into();
            let socket = Socket { sockets: self.sockets.clone(), id: (id, SERVER) };
            Poll::Ready(Ok((Box::new(socket) as Box<dyn Stream>, peer)))
        }))
    }

    fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if !self.sockets.life.is_over() {
            let state = &mut *self.sockets.network.lock();
            let backlog = state.listeners.remove(&(self.sockets.life.machine, self.port)).unwrap();
            backlog.waiting.into_iter().for_each(|id| state.close((id, SERVER)));
        }
    }
}

struct Socket {
    sockets: Sockets,
    id: EndId,
}

impl Socket {
    fn other_end(&self) -> EndId {
        (self.id.0, 1 - self.id.1)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.sockets.network.lock();
        let most = if state.random.percent(3) { 1 + state.random.below(64) } else { usize::MAX };
        let end = state.end(self.id);
        if end.arrived.is_empty() {
            match end.phase {
                Phase::Finished => return Poll::Ready(Ok(())),
                Phase::Reset => return Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
                _ => end.reader = Some(context.waker().clone()),
            }
            return Poll::Pending;
        }
        let mut room = into.remaining().min(most);
        while let Some(bytes) = end.arrived.front_mut().filter(|_| room > 0) {
            let count = bytes.len().min(room);
            into.put_slice(&bytes[..count]);
            bytes.advance(count);
            (room, end.unread_bytes) = (room - count, end.unread_bytes - count);
            if bytes.is_empty() {
                end.arrived.pop_front();
            }
        }
        state.end(self.other_end()).writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.sockets.life.is_over() {
            return Poll::Pending;
        }
        let state = &mut *self.sockets.network.lock();
        if state.end(self.id).phase == Phase::Reset {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = state.window_bytes - state.end(self.other_end()).unread_bytes;
        if room == 0 {
            state.end(self.id).writer = Some(context.waker().clone());
            // A probe of the closed window finds out if the other end is still there.
            if state.end(self.other_end()).phase == Phase::Gone {
                state.send(self.id, Packet::Data(Bytes::new()));
            }
            return Poll::Pending;
        }
        let mut bytes = Vec::new();
        for slice in slices {
            bytes.extend_from_slice(&slice[..slice.len().min(room - bytes.len())]);
        }
        let count = bytes.len();
        if count > 0 {
            let tap = &mut state.links.get_mut(&self.id.0).unwrap().tap;
            tap.see(&self.sockets.life, self.id.1 == SERVER, &bytes, &mut state.sighted);
            state.end(self.other_end()).unread_bytes += count;
            state.send(self.id, Packet::Data(bytes.into()));
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.sockets.life.is_over() {
            self.sockets.network.lock().send(self.id, Packet::Finished);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if !self.sockets.life.is_over() {
            self.sockets.network.lock().close(self.id);
        }
    }
}
