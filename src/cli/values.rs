//! The kinds of values that several commands read and print.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use client::{Message, Position};
use serde_json::{Value, json};

/// The end of the year 9999.
const LAST_MS: u64 = 253_402_300_799_999;
const MAX_PATIENCE: Duration = Duration::from_secs(86_400);
/// What a name, a key or a value has room for in the oldest versions of a request.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

pub const POSITIONS: &str = "start, end, an offset, -N for N before the end, a time such as \
                             2026-01-31T12:00:00Z, an age such as 15m, or @ and milliseconds since 1970";

pub fn position(text: &str) -> Result<Position, String> {
    let millis =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_millis() as i64);
    Ok(match (text, text.parse::<i64>()) {
        ("start" | "earliest" | "beginning", _) => Position::Start,
        ("end" | "latest", _) => Position::End,
        (_, Ok(offset)) if !text.starts_with('-') => Position::At(offset),
        (_, Ok(back)) => Position::BeforeEnd(back.saturating_neg()),
        _ => {
            let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH);
            let time = humantime::parse_rfc3339_weak(text)
                .ok()
                .or_else(|| humantime::parse_duration(text).ok().map(ago));
            let exact = text.strip_prefix('@').and_then(|it| it.parse().ok()).filter(|&ms| ms >= 0);
            Position::Time(exact.or(time.map(millis)).ok_or(format!("use {POSITIONS}"))?)
        }
    })
}

pub fn patience(text: &str) -> Result<Duration, String> {
    let time =
        humantime::parse_duration(text).ok().filter(|it| !it.is_zero() && *it <= MAX_PATIENCE);
    time.ok_or_else(|| "use a time of at most a day, such as 500ms, 30s or 2m".into())
}

pub fn name(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_TEXT_BYTES).contains(&text.len());
    fits.then(|| text.to_owned()).ok_or(format!("it must have 1 to {MAX_TEXT_BYTES} bytes"))
}

pub fn topic(text: &str) -> Result<String, String> {
    protocol::check_topic_name(text).map(|()| text.to_owned())
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|it| !it.0.is_empty()).ok_or("write it as KEY=VALUE")?;
    name(text).map(|_| (key.to_owned(), value.to_owned()))
}

/// A number of bytes, with K, M or G for powers of 1,024.
pub fn bytes(text: &str) -> Result<u64, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_uppercase();
    let power = ["", "K", "M", "G"]
        .iter()
        .position(|&it| it == unit.trim_end_matches('B').trim_end_matches('I'));
    let bytes = power
        .zip(digits.parse::<i64>().ok())
        .and_then(|(power, count)| count.checked_mul(1 << (10 * power)));
    bytes
        .filter(|&it| it > 0)
        .map(|it| it as u64)
        .ok_or_else(|| "use a size above zero, such as 500KiB or 50MiB".into())
}

/// In UTC.
pub fn time_text(ms: i64) -> String {
    let ms = u64::try_from(ms).ok().filter(|&ms| ms <= LAST_MS);
    ms.map_or("-".into(), |ms| {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
    })
}

/// Bytes that are not UTF-8 become `{"base64": ...}`.
fn bytes_json(bytes: Option<&[u8]>) -> Value {
    bytes
        .map(|it| {
            str::from_utf8(it)
                .map_or_else(|_| json!({ "base64": BASE64_STANDARD.encode(it) }), Value::from)
        })
        .into()
}

pub fn record_json(message: &Message) -> Value {
    let headers = message.headers.iter().map(
        |(key, it)| json!({ "key": bytes_json(Some(key)), "value": bytes_json(it.as_deref()) }),
    );
    json!({
        "offset": message.offset, "timestamp": message.timestamp_ms, "key": bytes_json(message.key.as_deref()),
        "value": bytes_json(message.value.as_deref()), "headers": Value::from_iter(headers),
    })
}

#[test]
fn positions_and_sizes_are_read_or_refused() {
    use Position::*;

    let positions = ["start", "7", "-7", "@5", "1970-01-01T00:00:02Z", "99999y"].map(position);
    assert_eq!(positions, [Start, At(7), BeforeEnd(7), Time(5), Time(2000), Time(0)].map(Ok));
    assert!(["", "@-1", "soon", "2026-13-01T00:00:00Z"].iter().all(|it| position(it).is_err()));
    assert_eq!(position("-0"), Ok(BeforeEnd(0)));
    assert_eq!(["5", "2k", "1MiB", "3GB"].map(bytes), [5, 2048, 1 << 20, 3 << 30].map(Ok));
    assert!(["0", "-1", "M", "1X", "9999999999999G"].iter().all(|it| bytes(it).is_err()));
    assert_eq!([1500, -1, i64::MAX].map(time_text), ["1970-01-01T00:00:01.500Z", "-", "-"]);
}
