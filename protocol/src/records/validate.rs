//! What a leader checks and changes in a client's batch before it is stored.

use std::io;

use super::batch::{CODEC_BITS, LOG_APPEND_TIME_BIT};
use super::compression::MAX_DECOMPRESSED_BYTES;
use super::{Batch, BatchError, BatchHeader, Codec, Compression, NO_TIMESTAMP, Record, Records};
use crate::messages::RecordError;
use crate::{ErrorCode, Offset, Refusal};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const MAX_RECORD_ERRORS: usize = 1000;

/// A topic's demands on its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`
    pub max_batch_bytes: usize,
    /// `compression.type` and its level; `None` keeps the producer's.
    pub compression: Option<Compression>,
    /// `message.timestamp.type=LogAppendTime`
    pub log_append_time: bool,
    /// `message.timestamp.before.max.ms`
    pub max_past_ms: i64,
    /// `message.timestamp.after.max.ms`
    pub max_future_ms: i64,
    /// `cleanup.policy` includes `compact`.
    pub needs_keys: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub refusal: Refusal,
    /// The records at fault, if the rest of the batch is sound.
    pub records: Vec<RecordError>,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, records: Vec::new() }
    }
}

/// All that a batch is held against.
#[derive(Clone, Copy, Debug)]
pub struct Validator {
    pub rules: Rules,
    /// `max.decompressed.message.bytes`, for each record of a compressed batch.
    pub max_record_bytes: usize,
    pub produce_version: i16,
    pub now_ms: i64,
}

/// [`Validator::validate`], with no limit on single records.
pub fn validate<'a>(
    bytes: &'a [u8],
    rules: &Rules,
    produce_version: i16,
    now_ms: i64,
) -> Result<Batch<'a>, Rejection> {
    Validator::new(rules, produce_version, now_ms).validate(bytes)
}

/// [`Validator::validate_within`], with no limit on single records.
pub fn validate_within<'a>(
    bytes: &'a [u8],
    rules: &Rules,
    produce_version: i16,
    now_ms: i64,
    budget_bytes: &mut usize,
) -> Option<Result<Batch<'a>, Rejection>> {
    Validator::new(rules, produce_version, now_ms).validate_within(bytes, budget_bytes)
}

impl Validator {
    fn new(rules: &Rules, produce_version: i16, now_ms: i64) -> Self {
        Self { rules: *rules, max_record_bytes: usize::MAX, produce_version, now_ms }
    }

    /// Checks one partition's bytes from a Produce request, and returns the batch to store. Its
    /// payload is borrowed unless it had to be written anew.
    pub fn validate<'a>(&self, bytes: &'a [u8]) -> Result<Batch<'a>, Rejection> {
        check(bytes, self, &mut { MAX_DECOMPRESSED_BYTES })?.ok_or_else(|| {
            let why =
                format!("The batch decompresses to more than {MAX_DECOMPRESSED_BYTES} bytes.");
            ErrorCode::MESSAGE_TOO_LARGE.because(why).into()
        })
    }

    /// Like [`Self::validate`], but takes what it decompresses out of `budget_bytes`, and gives
    /// `None` if that does not suffice. Anything but success uses up the budget, since its cost is
    /// unknown.
    pub fn validate_within<'a>(
        &self,
        bytes: &'a [u8],
        budget_bytes: &mut usize,
    ) -> Option<Result<Batch<'a>, Rejection>> {
        if *budget_bytes == 0 {
            return None;
        }
        let checked = check(bytes, self, budget_bytes).transpose();
        if !matches!(checked, Some(Ok(_))) {
            *budget_bytes = 0;
        }
        checked
    }
}

fn check<'a>(
    bytes: &'a [u8],
    validator: &Validator,
    budget_bytes: &mut usize,
) -> Result<Option<Batch<'a>>, Rejection> {
    let &Validator { ref rules, max_record_bytes, produce_version, now_ms } = validator;
    let mut batch = only_batch(bytes)?;
    let sent = batch.header;
    let codec = check_header(&batch, rules, produce_version)?;
    let plain = match codec.decompress(&batch.payload, *budget_bytes) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Ok(None),
        plain => plain.map_err(undecodable)?,
    };
    if codec != Codec::None {
        *budget_bytes -= plain.len();
        check_record_sizes(&plain, max_record_bytes)?;
    }
    let survey = survey(&sent, &plain, rules, now_ms)?;

    let target = rules.compression.unwrap_or(codec.into());
    let rewrite = target.codec != codec || !survey.offsets_in_order;
    if rewrite {
        let payload = target.compress(renumbered(&plain)).map_err(undecodable)?;
        batch.payload = payload.into();
    }
    let header = &mut batch.header;
    header.attributes = sent.attributes & !(CODEC_BITS | LOG_APPEND_TIME_BIT) | target.codec as i16;
    header.max_timestamp = survey.max_timestamp;
    if rules.log_append_time {
        header.attributes |= LOG_APPEND_TIME_BIT;
        header.max_timestamp = now_ms;
    }
    if rewrite || batch.header != sent {
        batch.seal();
        check_size(&batch.header, rules)?;
    }
    Ok(Some(batch))
}

fn invalid(message: impl Into<String>) -> Refusal {
    ErrorCode::INVALID_RECORD.because(message)
}

fn only_batch(bytes: &[u8]) -> Result<Batch<'_>, Refusal> {
    let batch = Batch::parse(bytes).map_err(|error| match error {
        BatchError::Truncated | BatchError::BadMagic(0 | 1) => {
            invalid(format!("A partition takes one whole batch of format v2, but {error}."))
        }
        _ => corrupt(error),
    })?;
    if batch.header.size < bytes.len() {
        return Err(invalid("A request may hold only one batch for each partition."));
    }
    Ok(batch)
}

fn corrupt(error: BatchError) -> Refusal {
    ErrorCode::CORRUPT_MESSAGE.because(format!("Refused, as {error}."))
}

/// Not `CORRUPT_MESSAGE`: the checksum was right, so a retry would send the same bytes.
fn undecodable(error: io::Error) -> Refusal {
    ErrorCode::UNKNOWN_SERVER_ERROR.because(format!("The batch cannot be decompressed: {error}."))
}

fn check_size(header: &BatchHeader, rules: &Rules) -> Result<(), Refusal> {
    if header.size <= rules.max_batch_bytes {
        return Ok(());
    }
    Err(ErrorCode::MESSAGE_TOO_LARGE.because(format!(
        "The batch has {} bytes, and max.message.bytes is {}.",
        header.size, rules.max_batch_bytes
    )))
}

fn check_record_sizes(plain: &[u8], max_bytes: usize) -> Result<(), Refusal> {
    if plain.len() > max_bytes
        && let Some(bytes) = Records(plain).sizes().find(|&bytes| bytes > max_bytes)
    {
        return Err(invalid(format!(
            "A record decompresses to {bytes} bytes, and max.decompressed.message.bytes is {max_bytes}."
        )));
    }
    Ok(())
}

fn check_header(batch: &Batch<'_>, rules: &Rules, produce_version: i16) -> Result<Codec, Refusal> {
    let header = &batch.header;
    let codec = header.codec().ok_or_else(|| undecodable(io::Error::other("unknown codec")))?;
    if codec == Codec::Zstd && produce_version < FIRST_VERSION_WITH_ZSTD {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE.because("zstd needs Produce v7."));
    }
    if header.base_offset != Offset(0) {
        return Err(invalid(format!("The base offset is {}, not 0.", header.base_offset)));
    }
    check_size(header, rules)?;
    batch.verify().map_err(corrupt)?;
    if header.record_count <= 0 || header.last_offset_delta != header.record_count - 1 {
        return Err(invalid(format!(
            "The batch counts {} records, and its last offset delta is {}.",
            header.record_count, header.last_offset_delta
        )));
    }
    if header.is_control() {
        return Err(invalid("A client may not write control records."));
    }
    if header.is_transactional() && !header.has_producer() {
        return Err(invalid("A transactional batch needs a producer id."));
    }
    if header.has_producer() && header.base_sequence < 0 {
        return Err(invalid("A batch with a producer id needs a sequence number."));
    }
    Ok(codec)
}

struct Survey {
    max_timestamp: i64,
    offsets_in_order: bool,
}

fn survey(
    header: &BatchHeader,
    plain: &[u8],
    rules: &Rules,
    now_ms: i64,
) -> Result<Survey, Rejection> {
    let mut survey = Survey { max_timestamp: NO_TIMESTAMP, offsets_in_order: true };
    let (mut count, mut code, mut faults) = (0, ErrorCode::INVALID_RECORD, Vec::new());
    for record in Records(plain) {
        let record = record.map_err(|error| invalid(format!("In record {count}, {error}.")))?;
        let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
        if let Err(fault) = check_record(&record, timestamp, rules, now_ms) {
            if fault.code == ErrorCode::INVALID_TIMESTAMP {
                code = fault.code;
            }
            faults.push(RecordError { index: count, message: Some(fault.message) });
            if faults.len() == MAX_RECORD_ERRORS {
                break;
            }
        }
        survey.max_timestamp = survey.max_timestamp.max(timestamp);
        survey.offsets_in_order &= record.offset_delta == count;
        count += 1;
    }
    if let Some(first) = faults.first() {
        let refusal = code.because(first.message.clone().unwrap_or_default());
        return Err(Rejection { refusal, records: faults });
    }
    if count != header.record_count {
        let claimed = header.record_count;
        return Err(
            invalid(format!("The batch counts {claimed} records and holds {count}.")).into()
        );
    }
    Ok(survey)
}

#[inline]
fn check_record(
    record: &Record<'_>,
    timestamp: i64,
    rules: &Rules,
    now_ms: i64,
) -> Result<(), Refusal> {
    if rules.needs_keys && record.key.is_none() {
        return Err(invalid("A compacted topic takes no record without a key."));
    }
    let ahead_ms = timestamp.saturating_sub(now_ms);
    let in_range = (-rules.max_past_ms..=rules.max_future_ms).contains(&ahead_ms);
    if in_range || rules.log_append_time || timestamp == NO_TIMESTAMP {
        return Ok(());
    }
    let limit = if ahead_ms > 0 { "after" } else { "before" };
    Err(ErrorCode::INVALID_TIMESTAMP.because(format!(
        "Timestamp {timestamp} is further from the broker's time, {now_ms}, than \
         message.timestamp.{limit}.max.ms allows."
    )))
}

/// The same records, with offset deltas that count from 0.
fn renumbered(plain: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(plain.len());
    for (record, offset_delta) in Records(plain).flatten().zip(0..) {
        Record { offset_delta, ..record }.encode(&mut encoded);
    }
    encoded
}
