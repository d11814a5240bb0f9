//! Ports that stay a test's own, even while the node that listens on one is down.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

/// Below the ephemeral range, or an outgoing connection could take a dead node's port.
const FIRST_PORT: u32 = 21_000;
const BLOCK_PORTS: u32 = 32;
const BLOCKS: u32 = 256;

pub struct Ports {
    free: Range<u16>,
    /// Listening on a block's first port claims the block against other threads and processes.
    _claim: TcpListener,
}

impl Ports {
    pub fn claim() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let next = || std::process::id().wrapping_mul(37) + TRIED.fetch_add(1, Ordering::Relaxed);
        (0..BLOCKS).find_map(|_| Self::try_block(next() % BLOCKS)).expect("no ports are free")
    }

    fn try_block(block: u32) -> Option<Self> {
        let first = (FIRST_PORT + block * BLOCK_PORTS) as u16;
        let claim = TcpListener::bind((Ipv4Addr::LOCALHOST, first)).ok()?;
        let free = first + 1..first + BLOCK_PORTS as u16;
        free.clone().all(is_free).then_some(Self { free, _claim: claim })
    }

    /// Each port follows the one before.
    pub fn take(&mut self) -> u16 {
        self.free.next().expect("the block of ports is used up")
    }
}

/// It binds without listening: a child that another thread is starting holds a copy of the socket
/// for a moment, and a listening copy would keep the node out.
fn is_free(port: u16) -> bool {
    let bound = TcpSocket::new_v4().and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())
    });
    bound.is_ok()
}
