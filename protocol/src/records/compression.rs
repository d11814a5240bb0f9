//! The four codecs, framed as Kafka's clients frame them.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use bytes::Buf;

/// What one batch may decompress to.
pub(super) const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// Java's snappy stream: this magic, two version numbers, then blocks behind their sizes.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest element turns 3 bytes into 64.
const MAX_SNAPPY_RATIO: usize = 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: i16) -> Option<Self> {
        Self::ALL.into_iter().find(|&codec| codec as i16 == id)
    }

    /// Beyond `max_bytes`, the error is `FileTooLarge`.
    pub(super) fn decompress(self, payload: &[u8], max_bytes: usize) -> io::Result<Cow<'_, [u8]>> {
        Ok(Cow::Owned(match self {
            Self::None => return Ok(Cow::Borrowed(payload)),
            Self::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(payload), max_bytes)?,
            Self::Snappy => decompress_snappy(payload, max_bytes)?,
            Self::Lz4 if !is_plain_lz4_frame(payload) => {
                return Err(io::Error::other(
                    "it is not one whole lz4 frame of independent blocks",
                ));
            }
            Self::Lz4 => read_capped(lz4_flex::frame::FrameDecoder::new(payload), max_bytes)?,
            Self::Zstd => read_capped(zstd::Decoder::with_buffer(payload)?, max_bytes)?,
        }))
    }
}

/// A codec with its level. `None` is the codec's default; snappy and lz4 have only one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    pub level: Option<i32>,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        Self { codec, level: None }
    }
}

impl Compression {
    pub(super) fn compress(self, plain: Vec<u8>) -> io::Result<Vec<u8>> {
        match self.codec {
            Codec::None => Ok(plain),
            Codec::Gzip => {
                let level = self.level.and_then(|level| u32::try_from(level).ok());
                let level = level.map(flate2::Compression::new).unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(&plain)?;
                encoder.finish()
            }
            Codec::Snappy => {
                let (mut encoder, mut framed) = (snap::raw::Encoder::new(), XERIAL_HEADER.to_vec());
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    framed.extend((block.len() as u32).to_be_bytes());
                    framed.extend(block);
                }
                Ok(framed)
            }
            Codec::Lz4 => {
                use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
                // Java's reader takes only independent blocks.
                let info = FrameInfo::new()
                    .block_size(BlockSize::Max64KB)
                    .block_mode(BlockMode::Independent);
                let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
                encoder.write_all(&plain)?;
                Ok(encoder.finish()?)
            }
            Codec::Zstd => {
                zstd::bulk::compress(&plain, self.level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))
            }
        }
    }
}

/// Our decoder takes more than Java's does, and a stored batch that Java cannot read would stop its
/// consumers for good.
fn is_plain_lz4_frame(payload: &[u8]) -> bool {
    const INDEPENDENT_BLOCKS: u8 = 0x20;
    const BLOCK_CHECKSUMS: u8 = 0x10;
    const CONTENT_SIZE: u8 = 0x08;
    const CONTENT_CHECKSUM: u8 = 0x04;
    let [0x04, 0x22, 0x4d, 0x18, flags, _block_size, rest @ ..] = payload else { return false };
    let bytes_if = |flag: u8, bytes: usize| if flags & flag != 0 { bytes } else { 0 };
    let (mut rest, mut skipped) = (rest, bytes_if(CONTENT_SIZE, 8) + 1);
    while rest.split_off(..skipped).is_some() {
        match rest.try_get_u32_le() {
            Ok(0) => {
                return flags & INDEPENDENT_BLOCKS != 0
                    && rest.len() == bytes_if(CONTENT_CHECKSUM, 4);
            }
            Ok(size) => skipped = (size & 0x7fff_ffff) as usize + bytes_if(BLOCK_CHECKSUMS, 4),
            Err(_) => break,
        }
    }
    false
}

fn read_capped(decoder: impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    decoder.take(max_bytes as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > max_bytes {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(plain)
}

fn decompress_snappy(payload: &[u8], max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    if !payload.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
        append_snappy_block(payload, &mut plain, max_bytes)?;
        return Ok(plain);
    }
    let mut rest = payload.get(XERIAL_HEADER.len()..).ok_or(io::ErrorKind::UnexpectedEof)?;
    while !rest.is_empty() {
        let size = rest.try_get_u32()? as usize;
        append_snappy_block(
            rest.split_off(..size).ok_or(io::ErrorKind::UnexpectedEof)?,
            &mut plain,
            max_bytes,
        )?;
    }
    Ok(plain)
}

fn append_snappy_block(block: &[u8], plain: &mut Vec<u8>, max_bytes: usize) -> io::Result<()> {
    let (start, claimed) = (plain.len(), snap::raw::decompress_len(block)?);
    if claimed > block.len().saturating_mul(MAX_SNAPPY_RATIO) {
        return Err(io::Error::other("a snappy block claims more than it can hold"));
    }
    if claimed > max_bytes - start {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    plain.resize(start + claimed, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    Ok(())
}
