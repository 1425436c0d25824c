//! Sizes as people type them.

/// The text is not a size.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a size: write a number of bytes, or one with a unit, such as 64MiB")]
pub struct SizeError(String);

/// Reads a size in bytes. Units are powers of 1024 however they are spelt, so `64mb` is `64MiB`.
pub fn parse_size(text: &str) -> Result<u64, SizeError> {
    parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|_| SizeError(text.into()))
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
