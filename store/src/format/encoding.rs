//! Postcard, for the store's own types.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Error, Result};

pub(crate) fn decode<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T> {
    postcard::from_bytes(value).map_err(|_| Error::bad_index("a value in it cannot be decoded"))
}

#[inline]
pub(crate) fn encode(value: &impl Serialize) -> SmallVec<[u8; 64]> {
    let mut inline = [0; 64];
    match postcard::to_slice(value, &mut inline).map(|encoded| encoded.len()) {
        Ok(length) => SmallVec::from_buf_and_len(inline, length),
        Err(_) => postcard::to_stdvec(value).expect("the store's own types can be encoded").into(),
    }
}
