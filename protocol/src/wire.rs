//! Kafka's primitive encodings, in their classic and their flexible (compact) forms.

use bytes::{Buf, Bytes};

/// Array elements in one message. A byte on the wire can decode to a far larger struct, so the
/// frame's size alone does not bound memory.
pub const MAX_ELEMENTS: usize = 1 << 20;
/// So much text counts as an element, since it is copied, and often echoed in the reply.
const TEXT_BYTES_PER_ELEMENT: usize = 32;
/// A name is compared or copied for each element of the array behind it. So each of those counts
/// once more for so many bytes of the name, which no legal topic name has.
const NAME_BYTES_PER_ELEMENT: usize = 256;
/// Kafka's limit, in both forms.
const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Shorter byte strings are cheaper to copy than to send as a piece of their own.
const MIN_SHARED_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends early")]
    Truncated,
    #[error("a varint has no end")]
    EndlessVarint,
    #[error("a field is null where it may not be")]
    UnexpectedNull,
    #[error("a string is longer than {MAX_STRING_BYTES} bytes")]
    LongString,
    #[error("the message has more than {MAX_ELEMENTS} array elements, or their worth in text")]
    TooManyElements,
}

/// A value with one encoding for each message version.
pub trait Wire: Sized {
    fn read(from: &mut Reader) -> Result<Self, DecodeError>;
    fn write(&self, to: &mut Writer);

    /// In a reply that has one, the field that tells the client how long to pause.
    fn throttle_time_ms(&mut self) -> Option<&mut i32> {
        None
    }
}

/// A value that has a null on the wire, so that an `Option` of it is [`Wire`].
pub trait Nullable: Sized {
    fn read_nullable(from: &mut Reader) -> Result<Option<Self>, DecodeError>;
    fn write_nullable(value: Option<&Self>, to: &mut Writer);
}

pub struct Reader {
    rest: Bytes,
    pub version: i16,
    pub flexible: bool,
    pub(crate) elements_left: usize,
    last_text_bytes: usize,
}

impl Reader {
    pub fn new(bytes: Bytes, version: i16, flexible: bool) -> Self {
        Self { rest: bytes, version, flexible, elements_left: MAX_ELEMENTS, last_text_bytes: 0 }
    }

    /// For what a node has stored itself: having once held it, it must be able to read it back.
    pub fn without_element_limit(self) -> Self {
        Self { elements_left: usize::MAX, ..self }
    }

    pub fn read<T: Wire>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    pub fn into_rest(self) -> Bytes {
        self.rest
    }

    fn take(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        if length > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        Ok(self.rest.split_to(length))
    }

    pub(crate) fn skip(&mut self, length: usize) -> Result<(), DecodeError> {
        if length > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        self.rest.advance(length);
        Ok(())
    }

    fn spend(&mut self, elements: usize) -> Result<(), DecodeError> {
        self.elements_left =
            self.elements_left.checked_sub(elements).ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }

    fn varint(&mut self) -> Result<usize, DecodeError> {
        let mut value = 0u32;
        for shift in [0, 7, 14, 21, 28] {
            let byte: u8 = self.read()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value as usize);
            }
        }
        Err(DecodeError::EndlessVarint)
    }

    /// A length or count, `None` for null. `Classic` is its type in versions that are not flexible.
    fn length<Classic: Wire + Into<i32>>(&mut self) -> Result<Option<usize>, DecodeError> {
        let length = match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.read::<Classic>()?.into()).ok(),
        };
        match length {
            Some(length) if length > self.rest.len() => Err(DecodeError::Truncated),
            length => Ok(length),
        }
    }

    /// Hands each tagged field to `field`, which may leave it unread.
    pub fn tagged_fields(
        &mut self,
        mut field: impl FnMut(usize, &mut Reader) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            self.spend(1)?;
            let mut inner = Reader { rest: self.take(size)?, ..*self };
            field(tag, &mut inner)?;
            self.elements_left = inner.elements_left;
        }
        Ok(())
    }
}

/// Builds a message without copying its large byte strings.
pub struct Writer {
    bytes: Vec<u8>,
    /// Each with the position in `bytes` at which it belongs.
    shared: Vec<(usize, Bytes)>,
    pub version: i16,
    pub flexible: bool,
}

impl Writer {
    pub fn new(version: i16, flexible: bool) -> Self {
        Self { bytes: Vec::with_capacity(256), shared: Vec::new(), version, flexible }
    }

    pub fn write<T: Wire>(&mut self, value: &T) {
        value.write(self);
    }

    pub fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    fn length(&mut self, length: Option<usize>, classic_bytes: usize) {
        if self.flexible {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            let wide = length.map_or(-1, |length| length as i32).to_be_bytes();
            self.bytes.extend_from_slice(&wide[4 - classic_bytes..]);
        }
    }

    pub fn tagged_field<T: Wire>(&mut self, tag: usize, value: &T) {
        let mut inner = Writer::new(self.version, true);
        inner.write(value);
        let encoded = inner.into_bytes();
        self.varint(tag);
        self.varint(encoded.len());
        self.bytes.extend_from_slice(&encoded);
    }

    pub fn into_bytes(self) -> Bytes {
        Frame { bytes: self.bytes, shared: self.shared }.into_bytes()
    }

    /// The first four bytes written are a place for the frame's size, which this fills in.
    pub(crate) fn into_frame(mut self) -> Frame {
        let shared: usize = self.shared.iter().map(|(_, piece)| piece.len()).sum();
        let size = (self.bytes.len() - 4 + shared) as u32;
        self.bytes[..4].copy_from_slice(&size.to_be_bytes());
        Frame { bytes: self.bytes, shared: self.shared }
    }
}

/// An encoded message with its size in front, ready for a vectored write.
#[derive(Debug)]
pub struct Frame {
    bytes: Vec<u8>,
    shared: Vec<(usize, Bytes)>,
}

impl Frame {
    /// Bytes with no header, as the oldest SASL exchange has them.
    pub fn bare(contents: &[u8]) -> Self {
        let bytes = [&(contents.len() as u32).to_be_bytes(), contents].concat();
        Self { bytes, shared: Vec::new() }
    }

    /// The bytes that it holds itself, and those that it only points to.
    pub fn own_and_shared_bytes(&self) -> (usize, usize) {
        (self.bytes.len(), self.shared.iter().map(|(_, piece)| piece.len()).sum())
    }

    /// Hands over the pieces in order. None is empty.
    pub fn into_pieces(self, mut each: impl FnMut(Bytes)) {
        let (mut rest, mut done) = (Bytes::from(self.bytes), 0);
        for (position, piece) in self.shared {
            each(rest.split_to(position - done));
            each(piece);
            done = position;
        }
        if !rest.is_empty() {
            each(rest);
        }
    }

    pub fn into_bytes(self) -> Bytes {
        if self.shared.is_empty() {
            return self.bytes.into();
        }
        let mut whole = Vec::new();
        self.into_pieces(|piece| whole.extend_from_slice(&piece));
        whole.into()
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Wire for $integer {
            #[inline]
            fn read(from: &mut Reader) -> Result<Self, DecodeError> {
                let value = Self::from_be_bytes(*from.rest.first_chunk().ok_or(DecodeError::Truncated)?);
                from.rest.advance(size_of::<Self>());
                Ok(value)
            }

            #[inline]
            fn write(&self, to: &mut Writer) {
                to.bytes.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 u8 u16 u32 u64 u128);

impl Wire for f64 {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        from.read().map(Self::from_bits)
    }

    fn write(&self, to: &mut Writer) {
        to.write(&self.to_bits());
    }
}

impl Wire for bool {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        Ok(from.read::<u8>()? != 0)
    }

    fn write(&self, to: &mut Writer) {
        to.write(&u8::from(*self));
    }
}

impl Nullable for String {
    fn read_nullable(from: &mut Reader) -> Result<Option<Self>, DecodeError> {
        let Some(length) = from.length::<i16>()? else { return Ok(None) };
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::LongString);
        }
        let text = String::from_utf8_lossy(&from.rest[..length]).into_owned();
        from.rest.advance(length);
        from.spend(text.len() / TEXT_BYTES_PER_ELEMENT)?;
        from.last_text_bytes = text.len();
        Ok(Some(text))
    }

    fn write_nullable(value: Option<&Self>, to: &mut Writer) {
        // An error message that quotes a client's string can outgrow the limit.
        let text = value.map(|text| &text[..text.floor_char_boundary(MAX_STRING_BYTES)]);
        to.length(text.map(str::len), 2);
        to.bytes.extend_from_slice(text.unwrap_or_default().as_bytes());
    }
}

impl Nullable for Bytes {
    fn read_nullable(from: &mut Reader) -> Result<Option<Self>, DecodeError> {
        from.length::<i32>()?.map(|length| from.take(length)).transpose()
    }

    fn write_nullable(value: Option<&Self>, to: &mut Writer) {
        to.length(value.map(Bytes::len), 4);
        match value {
            Some(large) if large.len() >= MIN_SHARED_BYTES => {
                to.shared.push((to.bytes.len(), large.clone()));
            }
            Some(small) => to.bytes.extend_from_slice(small),
            None => {}
        }
    }
}

impl<T: Wire> Nullable for Vec<T> {
    fn read_nullable(from: &mut Reader) -> Result<Option<Self>, DecodeError> {
        let Some(count) = from.length::<i32>()? else { return Ok(None) };
        from.spend(count.saturating_mul(1 + from.last_text_bytes / NAME_BYTES_PER_ELEMENT))?;
        let mut items = Vec::with_capacity(count.min(1024));
        for _ in 0..count {
            items.push(from.read()?);
        }
        Ok(Some(items))
    }

    fn write_nullable(value: Option<&Self>, to: &mut Writer) {
        to.length(value.map(Vec::len), 4);
        for item in value.into_iter().flatten() {
            to.write(item);
        }
    }
}

impl<T: Nullable> Wire for Option<T> {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        T::read_nullable(from)
    }

    fn write(&self, to: &mut Writer) {
        T::write_nullable(self.as_ref(), to);
    }
}

macro_rules! never_null {
    ($(impl$(<$item:ident>)? for $sequence:ty;)*) => {$(
        impl$(<$item: Wire>)? Wire for $sequence {
            fn read(from: &mut Reader) -> Result<Self, DecodeError> {
                Self::read_nullable(from)?.ok_or(DecodeError::UnexpectedNull)
            }

            fn write(&self, to: &mut Writer) {
                Self::write_nullable(Some(self), to);
            }
        }
    )*};
}

never_null! {
    impl for String;
    impl for Bytes;
    impl<T> for Vec<T>;
}
