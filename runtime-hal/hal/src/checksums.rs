//! A vmfb is a zip archive, whose checksums IREE does not look at.

use std::io::{self, Cursor};
use zip::{ZipArchive, result::ZipResult};

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";

/// A bare flatbuffer, which IREE writes on request, has none.
pub fn verify(vmfb: &[u8]) -> ZipResult<()> {
    if !vmfb.starts_with(ZIP_SIGNATURE) {
        return Ok(());
    }
    let mut archive = ZipArchive::new(Cursor::new(vmfb))?;
    for entry in 0..archive.len() {
        io::copy(&mut archive.by_index(entry)?, &mut io::sink())?;
    }
    Ok(())
}
