//! Decoding. An input is a byte each for the API, the version and the direction, and then a body.

use std::sync::LazyLock;

use bytes::Bytes;
use protocol::RequestHeader;

use super::samples::{self, Sample};

pub static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(samples::all);

pub fn run(input: &[u8]) -> bool {
    let _ = RequestHeader::parse(Bytes::copy_from_slice(input));
    let &[api, version, direction, ref body @ ..] = input else { return false };
    let sample = &SAMPLES[usize::from(api) % SAMPLES.len()];
    let version = sample.api.oldest + i16::from(version) % sample.bodies.len() as i16;
    let body = Bytes::copy_from_slice(body);
    (sample.show_reply)(version, body.clone());
    sample.decoders[usize::from(direction % 2)](version, body)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (api, sample) in (0..).zip(SAMPLES.iter()) {
        for (version, bodies) in (0..).zip(&sample.bodies) {
            let seed =
                |(direction, body): (u8, &Bytes)| [&[api, version, direction], &body[..]].concat();
            seeds.extend((0..).zip(bodies).map(seed));
        }
    }
    seeds
}
