//! The records inside a batch.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record's fields do not fit its length")]
pub struct MalformedRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As they are encoded, starting with their count.
    pub headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record with no key and no headers, at its batch's base timestamp.
    pub fn new(offset_delta: i32, value: &'a [u8]) -> Self {
        Self { timestamp_delta: 0, offset_delta, key: None, value: Some(value), headers: &[0] }
    }

    #[inline]
    fn parse(from: &mut &'a [u8]) -> Option<Self> {
        let (_attributes, mut body) = sized(from)??.split_first()?;
        let record = Self {
            timestamp_delta: varlong(&mut body)?,
            offset_delta: varint(&mut body)?,
            key: sized(&mut body)?,
            value: sized(&mut body)?,
            headers: body,
        };
        for _ in 0..u32::try_from(varint(&mut body)?).ok()? {
            let (_key, _value) = (sized(&mut body)??, sized(&mut body)?);
        }
        body.is_empty().then_some(record)
    }

    /// Each header's key and value.
    pub fn each_header(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        let count = varint(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| Some((sized(&mut rest)??, sized(&mut rest)?)))
    }

    /// What [`Self::headers`] holds for these keys and values.
    pub fn encode_headers(headers: &[(String, String)]) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_varint(&mut bytes, headers.len() as i64);
        for text in headers.iter().flat_map(|(key, value)| [key, value]) {
            put_varint(&mut bytes, text.len() as i64);
            bytes.extend_from_slice(text.as_bytes());
        }
        bytes
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        let length_of = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        let (key, value) = (self.key.unwrap_or_default(), self.value.unwrap_or_default());
        let numbers = [
            self.timestamp_delta,
            self.offset_delta.into(),
            length_of(self.key),
            length_of(self.value),
        ];
        let number_bytes: usize = numbers.into_iter().map(varint_bytes).sum();
        put_varint(to, (1 + number_bytes + key.len() + value.len() + self.headers.len()) as i64);
        to.push(0);
        numbers[..3].iter().for_each(|&number| put_varint(to, number));
        to.extend_from_slice(key);
        put_varint(to, numbers[3]);
        to.extend_from_slice(value);
        to.extend_from_slice(self.headers);
    }
}

/// The records in a decompressed payload. It ends after the first error.
pub struct Records<'a>(pub &'a [u8]);

impl Records<'_> {
    /// What each record's length field says, up to the first that is malformed.
    pub(super) fn sizes(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || Some(sized(&mut self.0)??.len()))
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, MalformedRecord>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let record = Record::parse(&mut self.0);
        if record.is_none() {
            self.0 = &[];
        }
        Some(record.ok_or(MalformedRecord))
    }
}

/// A byte string behind its length. The inner `None` is a null.
#[inline]
fn sized<'a>(from: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint(from)?) {
        Ok(length) => from.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// At most five bytes, which is all that Java's consumers read.
#[inline]
fn varint(from: &mut &[u8]) -> Option<i32> {
    let before = from.len();
    i32::try_from(varlong(from)?).ok().filter(|_| before - from.len() <= 5)
}

#[inline]
fn varlong(from: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *from.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(to: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        to.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    to.push(rest as u8);
}
