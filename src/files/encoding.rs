//! Text between files, where it is UTF-8, and the database's encoding.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

pub fn is_utf8_database() -> bool {
    // SAFETY: reads a value that is set when the session starts.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as i32 }
}

/// Calls `action` with UTF-8 text in the database's encoding, or raises an error.
pub fn with_server_text<R>(text: &[u8], action: impl FnOnce(&[u8]) -> R) -> R {
    // SAFETY: it is given the text's length.
    transcode(
        text,
        |start, length| unsafe { pg_sys::pg_any_to_server(start, length, pg_sys::pg_enc::PG_UTF8 as _) },
        action,
    )
}

/// The inverse of [`with_server_text`].
pub fn with_utf8<R>(text: &[u8], action: impl FnOnce(&[u8]) -> R) -> R {
    // SAFETY: it is given the text's length.
    transcode(
        text,
        |start, length| unsafe { pg_sys::pg_server_to_any(start, length, pg_sys::pg_enc::PG_UTF8 as _) },
        action,
    )
}

fn transcode<R>(
    text: &[u8],
    convert: impl FnOnce(*const c_char, i32) -> *mut c_char,
    action: impl FnOnce(&[u8]) -> R,
) -> R {
    let converted = convert(text.as_ptr().cast(), text.len() as i32);
    if converted.cast_const() == text.as_ptr().cast() {
        return action(text);
    }
    // SAFETY: unless it returns its input, a conversion allocates a C string.
    unsafe {
        let result = action(CStr::from_ptr(converted).to_bytes());
        pg_sys::pfree(converted.cast());
        result
    }
}

pub fn utf8(text: &[u8]) -> String {
    with_utf8(text, |text| String::from_utf8_lossy(text).into_owned())
}

/// Text from a file as part of a message. Only ASCII is sure to be valid in every encoding.
pub fn printable(text: &str) -> String {
    let is_kept = |character: char| character != '\0' && (character.is_ascii() || is_utf8_database());
    text.chars()
        .map(|own| if is_kept(own) { own.to_string() } else { own.escape_unicode().to_string() })
        .collect()
}
