//! Sends large slices of mapped files with `sendfile`, which spares the kernel a copy.
//!
//! The rest of the node sees only bytes. Here a slice is recognised by its address, in a list of
//! the live mappings. The kernel reads the pages after the call has returned, which is safe because
//! a mapping's shared bytes are never written again. Only bytes that were cut from a log may turn to
//! zeros on their way, when their file shrinks; the receiver then refuses the batch.

use std::fs::File;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll, ready};

use arc_swap::ArcSwap;
use imbl::OrdMap;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::platform;
use crate::files::MIN_SENDFILE_BYTES;

/// By first address: the length and the file. It keeps no descriptor open; without one, a slice is
/// written like any other.
type Mappings = OrdMap<usize, (usize, Weak<File>)>;

/// Senders read it without a lock.
static MAPPINGS: LazyLock<ArcSwap<Mappings>> = LazyLock::new(ArcSwap::default);

/// Lists a mapping of a file from its start, until this is dropped.
pub struct Listing(usize);

impl Listing {
    pub fn new(address: usize, length: usize, file: &Arc<File>) -> Option<Self> {
        (length >= MIN_SENDFILE_BYTES).then(|| {
            MAPPINGS.rcu(|all| all.update(address, (length, Arc::downgrade(file))));
            Self(address)
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        MAPPINGS.rcu(|all| all.without(&self.0));
    }
}

/// The open file that holds these bytes, and their position in it.
fn source_of(bytes: &[u8]) -> Option<(Arc<File>, u64)> {
    if bytes.len() < MIN_SENDFILE_BYTES {
        return None;
    }
    let (address, mappings) = (bytes.as_ptr().addr(), MAPPINGS.load());
    let (start, (length, file)) = mappings.get_prev(&address)?;
    let position = address - start;
    (position + bytes.len() <= *length).then(|| file.upgrade())?.map(|file| (file, position as u64))
}

pub struct ZeroCopyStream(pub TcpStream);

impl ZeroCopyStream {
    fn poll_send(
        &self,
        context: &mut Context<'_>,
        mut send: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(context))?;
            match self.0.try_io(Interest::WRITABLE, || send(&self.0)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

impl AsyncWrite for ZeroCopyStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match source_of(bytes) {
            Some((file, position)) => self
                .poll_send(context, |socket| platform::send_file(socket, &file, position, bytes)),
            None => Pin::new(&mut self.0).poll_write(context, bytes),
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match slices.iter().position(|slice| source_of(slice).is_some()) {
            None => Pin::new(&mut self.0).poll_write_vectored(context, slices),
            Some(0) => self.poll_write(context, &slices[0]),
            Some(first) => {
                self.poll_send(context, |socket| platform::send_ahead(socket, &slices[..first]))
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

impl AsyncRead for ZeroCopyStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::files::Mapping;
    use crate::os::mapping::OsMapping;

    #[tokio::test]
    async fn mapped_and_plain_slices_arrive_in_order_with_or_without_a_descriptor() {
        let contents: Vec<u8> = (0..8_000_000u32).map(|at| (at % 251) as u8).collect();
        let file = Arc::new(tempfile::tempfile().unwrap());
        (&*file).write_all(&contents).unwrap();
        let mapping = Arc::new(OsMapping::new(&file, contents.len(), 0).unwrap());
        let view = mapping.view(7..contents.len()).unwrap();
        assert_eq!(source_of(&view).unwrap().1, 7);
        assert!(source_of(&contents).is_none());

        let mut file = Some(file);
        for _ in 0..2 {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut stream =
                ZeroCopyStream(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
            let (mut peer, mut received) = (listener.accept().await.unwrap().0, Vec::new());
            let send = async {
                let mut message =
                    bytes::Buf::chain(bytes::Buf::chain(&b"head"[..], view.clone()), &b"tail"[..]);
                stream.write_all_buf(&mut message).await.unwrap();
                stream.shutdown().await.unwrap();
            };
            tokio::join!(send, peer.read_to_end(&mut received)).1.unwrap();
            assert!(received == [b"head", &contents[7..], b"tail"].concat());
            file.take();
            assert!(source_of(&view).is_none());
        }
    }
}
