//! Sizes as people type them.

use serde::{Deserialize, Deserializer, de};

/// The text is not a size.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a size: write a number of bytes, or one with a unit, such as 64MiB")]
pub struct SizeError(String);

/// Reads a size in bytes. Units are powers of 1024 however they are spelt, so `64mb` is `64MiB`.
pub fn parse_size(text: &str) -> Result<u64, SizeError> {
    parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|_| SizeError(text.into()))
}

/// In a file, a size is a number of bytes or text with a unit.
pub(crate) fn deserialize_size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = r#"expected a size, such as "64MiB""#)]
    enum Size {
        Bytes(u64),
        Text(String),
    }
    match Size::deserialize(input)? {
        Size::Bytes(bytes) => Ok(bytes),
        Size::Text(text) => parse_size(&text).map_err(de::Error::custom),
    }
}

pub(crate) fn deserialize_optional_size<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<u64>, D::Error> {
    deserialize_size(input).map(Some)
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn every_spelling_of_a_unit_is_binary() {
        for text in ["64MiB", "64mb", "64M", " 64 MB ", "65536k", "67108864", "0.0625GiB"] {
            assert_eq!(parse_size(text).unwrap(), 64 << 20, "{text}");
        }
        for text in ["", "MiB", "-1", "64 megs", "99999999999TB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
