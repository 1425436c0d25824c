//! A message's headers as bytes: pairs of strings, end to end, in postcard.

use std::ops::Range;

/// Postcard writes a length below this as one byte.
const SHORT_TEXT_BYTES: u8 = 128;

pub(crate) fn push(mut headers: Vec<u8>, name: &str, value: &str) -> Vec<u8> {
    headers.reserve((name.len() + value.len() + 4).max(64));
    for text in [name, value] {
        match u8::try_from(text.len()) {
            Ok(length @ ..SHORT_TEXT_BYTES) => headers.push(length),
            _ => headers = postcard::to_extend(&text.len(), headers).expect("it is a number"),
        }
        headers.extend_from_slice(text.as_bytes());
    }
    headers
}

pub(crate) fn find<'a>(headers: &'a [u8], name: &str) -> Option<&'a str> {
    let (_, value) = spans(headers).find(|(found, _)| headers[found.clone()] == *name.as_bytes())?;
    str::from_utf8(&headers[value]).ok()
}

pub(crate) fn pairs(headers: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    // Short lengths are ASCII, so one check usually covers every name and value.
    let whole = str::from_utf8(headers).ok();
    let text = move |span: Range<usize>| match whole {
        Some(whole) => whole.get(span),
        None => str::from_utf8(&headers[span]).ok(),
    };
    spans(headers).map_while(move |(name, value)| text(name).zip(text(value)))
}

fn spans(headers: &[u8]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let mut end = 0;
    let mut next = move || {
        let (length, rest) = match headers[end..].split_first()? {
            (&length @ ..SHORT_TEXT_BYTES, rest) => (length.into(), rest),
            _ => postcard::take_from_bytes::<usize>(&headers[end..]).ok()?,
        };
        let start = headers.len() - rest.len();
        end = start + rest.get(..length)?.len();
        Some(start..end)
    };
    std::iter::from_fn(move || Some((next()?, next()?)))
}
