//! Describes a COPY's options and columns to the parser.

use std::ffi::{CStr, c_char};

use pgcolumnar_copy::{Dialect, Field, FieldType, Parser, Quoting};
use pgrx::pg_sys;

use crate::compat;
use crate::load::State;
use crate::planner::nodes;

/// Padding is not in the input, so nothing else would bound the size of a chunk's columns.
const PADDED_LENGTH_LIMIT: usize = 128;

/// `None` if the COPY is one for PostgreSQL's parser alone.
pub fn parser(state: State) -> Option<Parser> {
    let (is_csv, is_crlf, options) = (state.is_csv()?, state.is_crlf()?, state.options());
    // SAFETY: the options are strings, or flags for each attribute, and CSV has a quote and an escape.
    unsafe {
        let database_encoding = pg_sys::GetDatabaseEncoding();
        let validated_encoding = state.conversion().map_or(state.file_encoding, |_| database_encoding);
        let (is_utf8, is_file_utf8) = (is_utf8(database_encoding)?, is_utf8(validated_encoding)?);
        let byte = |option: *mut c_char| option.cast::<u8>().read();
        let dialect = Dialect {
            delimiter: byte(options.delim),
            quoting: is_csv.then(|| Quoting { quote: byte(options.quote), escape: byte(options.escape) }),
            null_marker: CStr::from_ptr(options.null_print).to_bytes().to_vec(),
            default_marker: state.default_marker().map(|marker| marker.to_bytes().to_vec()),
            is_crlf,
            must_be_utf8: is_utf8 || is_file_utf8,
        };
        let attributes = compat::storage::attributes((*state.rel).rd_att);
        let field = |number: usize| Field {
            native_type: native_type(&attributes[number - 1], is_utf8),
            force_null: is_csv && options.force_null_flags.add(number - 1).read(),
            force_not_null: is_csv && options.force_notnull_flags.add(number - 1).read(),
        };
        (dialect.is_supported() && state.convert_select_flags.is_null())
            .then(|| Parser::new(dialect, nodes::integers(state.attnumlist).into_iter().map(field).collect()))
    }
}

/// `None` for the other encodings that have characters of several bytes.
fn is_utf8(encoding: i32) -> Option<bool> {
    let is_utf8 = encoding == pg_sys::pg_enc::PG_UTF8 as i32;
    // SAFETY: it is a valid encoding.
    (is_utf8 || unsafe { pg_sys::pg_encoding_max_length(encoding) } == 1).then_some(is_utf8)
}

fn native_type(attribute: &pg_sys::FormData_pg_attribute, is_utf8: bool) -> Option<FieldType> {
    let precision = u8::try_from(attribute.atttypmod).unwrap_or(6);
    let modifier =
        usize::try_from(attribute.atttypmod).ok().and_then(|raw| raw.checked_sub(pg_sys::VARHDRSZ));
    Some(match (attribute.atttypid, modifier) {
        (pg_sys::BOOLOID, _) => FieldType::Boolean,
        (pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID, _) => {
            FieldType::Integer { bit_count: 8 * attribute.attlen as u32 }
        }
        (pg_sys::FLOAT4OID, _) => FieldType::Float32,
        (pg_sys::FLOAT8OID, _) => FieldType::Float64,
        // A negative scale reads as one above 1,000, which the parser declines.
        (pg_sys::NUMERICOID, _) => FieldType::Numeric {
            precision_and_scale: modifier.map(|modifier| ((modifier >> 16) as u16, modifier as u16)),
        },
        (pg_sys::TEXTOID | pg_sys::VARCHAROID, _) | (pg_sys::BPCHAROID, None) => {
            FieldType::Text { length_limit: modifier.unwrap_or(usize::MAX), is_padded: false, is_utf8 }
        }
        (pg_sys::BPCHAROID, Some(length_limit @ ..=PADDED_LENGTH_LIMIT)) => {
            FieldType::Text { length_limit, is_padded: true, is_utf8 }
        }
        (pg_sys::DATEOID, _) => FieldType::Date,
        (pg_sys::TIMEOID, _) => FieldType::Time { precision },
        (pg_sys::TIMESTAMPOID, _) => FieldType::Timestamp { precision },
        (pg_sys::TIMESTAMPTZOID, _) => FieldType::TimestampWithZone {
            precision,
            session_offset: session_offset(),
            knows_zulu: knows_zulu(),
        },
        (pg_sys::UUIDOID, _) => FieldType::Uuid,
        _ => return None,
    })
}

fn session_offset() -> Option<i64> {
    let mut seconds = 0;
    // SAFETY: a session always has a zone.
    unsafe { pg_sys::pg_get_timezone_offset(pg_sys::session_timezone, &mut seconds) }
        .then(|| seconds * 1_000_000)
}

/// The default abbreviations define `Z`, but the session's zone may have one of that name too.
fn knows_zulu() -> bool {
    // SAFETY: the setting exists, and the arguments are those of an input function.
    unsafe {
        CStr::from_ptr(pg_sys::GetConfigOption(c"timezone_abbreviations".as_ptr(), false, false))
            == c"Default"
            && {
                let epoch = c"2000-01-01 00:00:00Z".as_ptr().cast_mut();
                pg_sys::OidInputFunctionCall(
                    pg_sys::F_TIMESTAMPTZ_IN.into(),
                    epoch,
                    pg_sys::TIMESTAMPTZOID,
                    -1,
                )
                .value()
                    == 0
            }
    }
}
