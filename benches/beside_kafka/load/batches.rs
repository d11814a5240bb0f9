//! Requests that are built once, and stamped anew for each sending.

use std::io::Write;

use bytes::Bytes;
use protocol::records::{Batch, Codec, HEADER_BYTES, Record};

use super::link::frame_of;
use super::now_ms;
use crate::random::Random;
use crate::topics::Topic;

const KEY_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Random,
    /// Random too, and each record has a key.
    Keyed,
    /// Lines of JSON, in batches that zstd has compressed.
    ZstdText,
}

impl Content {
    pub fn batch(self, records: usize, value_bytes: usize, random: &mut Random) -> Bytes {
        let is_text = self == Self::ZstdText;
        let make = if is_text { text } else { noise };
        let fields: Vec<_> =
            (0..records).map(|_| (noise(KEY_BYTES, random), make(value_bytes, random))).collect();
        let records = (0..).zip(&fields).map(|(at, (key, value))| Record {
            key: (self == Self::Keyed).then_some(key.as_slice()),
            ..Record::new(at, value)
        });
        let codec = if is_text { Codec::Zstd } else { Codec::None };
        Batch::build(now_ms(), &Vec::from_iter(records), codec.into()).unwrap().to_vec().into()
    }
}

fn noise(bytes: usize, random: &mut Random) -> Vec<u8> {
    (0..bytes).map(|_| random.below(256) as u8).collect()
}

/// Events as an application might log them: the same fields, with few words and many numbers.
fn text(bytes: usize, random: &mut Random) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < bytes {
        let (user, item, ms) = (random.below(1_000_000), random.below(50_000), random.below(900));
        let action = random.pick(&["view", "search", "add_to_cart", "checkout", "review"]);
        let region = random.pick(&["north", "east", "south", "west"]);
        let event = format_args!(r#""user":{user},"action":"{action}","path":"/items/{item}""#);
        writeln!(text, r#"{{{event},"region":"{region}","duration_ms":{ms}}}"#).unwrap();
    }
    text.truncate(bytes);
    text
}

/// An idempotent producer's request, with one batch for each of some partitions.
pub struct Template {
    frame: Vec<u8>,
    /// Where each batch starts in the frame.
    positions: Vec<usize>,
    producer_id: i64,
    next_sequence: i32,
}

impl Template {
    pub fn new(topic: &Topic, partitions: &[i32], batches: &[Bytes], producer_id: i64) -> Self {
        let chosen = || partitions.iter().map(|&index| (index, batches[index as usize].clone()));
        let (frame, mut end) = (frame_of(&topic.produce(chosen())), 0);
        let position = |(_, batch): (i32, Bytes)| {
            let mut windows = frame[end..].windows(HEADER_BYTES);
            let start = end + windows.position(|it| it == &batch[..HEADER_BYTES]).unwrap();
            end = start + batch.len();
            start
        };
        Self { positions: chosen().map(position).collect(), frame, producer_id, next_sequence: 0 }
    }

    pub fn batch_count(&self) -> usize {
        self.positions.len()
    }

    /// The frame, with the present time and the next sequence numbers.
    pub fn stamp(&mut self) -> &mut [u8] {
        let (now_ms, sequence) = (now_ms(), self.next_sequence);
        for &position in &self.positions {
            let mut batch = Batch::parse(&self.frame[position..]).unwrap();
            let header = &mut batch.header;
            (header.base_timestamp, header.max_timestamp) = (now_ms, now_ms);
            (header.producer_id, header.producer_epoch) = (self.producer_id, 0);
            header.base_sequence = sequence;
            self.next_sequence = header.last_sequence().wrapping_add(1) & i32::MAX;
            batch.seal();
            let header = batch.header.encode();
            self.frame[position..][..HEADER_BYTES].copy_from_slice(&header);
        }
        &mut self.frame
    }
}
