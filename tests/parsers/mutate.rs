//! Seeded changes to valid bytes.

use crate::random::Random;

/// A number of 1, 2, 4 or 8 bytes, at or beside one of its limits.
pub fn extreme(random: &mut Random) -> Vec<u8> {
    let width = random.pick(&[1, 2, 4, 4, 8, 8]);
    let (first, middle) =
        random.pick(&[(0, 0), (0xff, 0xff), (0x7f, 0xff), (0x7f, 0xff), (0x80, 0)]);
    let mut number = vec![middle; width];
    number[0] = first;
    number[width - 1] ^= random.pick(&[0, 0, 1, 2]);
    number
}

/// Mostly small numbers, as lengths must be for decoding to go on.
pub fn noise(random: &mut Random, most_bytes: usize) -> Vec<u8> {
    let length = random.below(most_bytes + 1);
    let byte = |_| {
        let bound = random.pick(&[3, 3, 3, 256]);
        random.below(bound) as u8
    };
    (0..length).map(byte).collect()
}

/// Overwrites a number, behind the first `kept` bytes. Most often, a message stays well-formed.
pub fn with_extreme(random: &mut Random, bytes: &[u8], kept: usize) -> Vec<u8> {
    let (mut bytes, number) = (bytes.to_vec(), extreme(random));
    let at = kept + random.below(bytes.len() - kept + 1).saturating_sub(number.len() / 2);
    bytes.iter_mut().skip(at).zip(number).for_each(|(byte, new)| *byte = new);
    bytes
}

/// One to three changes of any kind, behind the first `kept` bytes.
pub fn mutated(random: &mut Random, bytes: &[u8], kept: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..=random.below(3) {
        let at = kept + random.below(bytes.len() - kept + 1);
        let end = (at + 1 + random.below(8)).min(bytes.len());
        match random.below(7) {
            0 | 1 => bytes = with_extreme(random, &bytes, kept),
            2 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.below(8)),
            3 => drop(bytes.splice(at..at, noise(random, 8))),
            4 => drop(bytes.drain(at..end)),
            5 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            _ => drop(bytes.splice(at.., noise(random, 100))),
        }
    }
    bytes
}
