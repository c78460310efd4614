//! Collations and case conversion in a form that helper threads may use.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use pgcolumnar_engine::expr::{CaseMap, Encoding};
use pgcolumnar_engine::vector::{Collation, Collator, Scalar, Value};
use pgrx::pg_sys::{self, Oid};

use super::datum::DatumType;
use crate::compat::expr::{SortLibrary, builtin, sort_library};

unsafe extern "C" {
    fn strcoll(left: *const c_char, right: *const c_char) -> c_int;
    fn strcoll_l(left: *const c_char, right: *const c_char, locale: *mut c_void) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// `None` for the multibyte encodings other than UTF-8.
pub fn database_encoding() -> Option<Encoding> {
    // SAFETY: both read the backend's own state.
    let (encoding, max_length) =
        unsafe { (pg_sys::GetDatabaseEncoding(), pg_sys::pg_database_encoding_max_length()) };
    if encoding == pg_sys::pg_enc::PG_UTF8 as c_int {
        Some(Encoding::Utf8)
    } else {
        (max_length == 1).then_some(Encoding::SingleByte)
    }
}

/// Whether strings are equal under the collation just when their bytes are.
pub fn is_deterministic(collation: Oid) -> bool {
    // SAFETY: a catalog look-up of a collation that an expression refers to.
    collation == pg_sys::DEFAULT_COLLATION_OID
        || collation != Oid::INVALID && unsafe { pg_sys::get_collation_isdeterministic(collation) }
}

/// The order of a collation, unless only PostgreSQL can apply it.
pub fn text_order(collation: Oid) -> Option<Collation> {
    if !is_deterministic(collation) {
        return None;
    }
    Some(match sort_library(collation) {
        SortLibrary::None => Collation::Bytewise,
        SortLibrary::Libc(locale) if has_no_rules(locale) => Collation::Bytewise,
        SortLibrary::Libc(locale) => Collation::Locale(Arc::new(LibcCollator(locale))),
        SortLibrary::Icu(collator) => {
            let compare = icu_compare().filter(|_| database_encoding() == Some(Encoding::Utf8))?;
            Collation::Locale(Arc::new(IcuCollator { collator, compare }))
        }
    })
}

/// Whether `strcoll` is plain `strcmp` in this locale, as it is in the `C.UTF-8` of glibc 2.35 and later.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn has_no_rules(locale: *mut c_void) -> bool {
    unsafe extern "C" {
        fn nl_langinfo(item: c_int) -> *const c_char;
        fn nl_langinfo_l(item: c_int, locale: *mut c_void) -> *const c_char;
    }
    const COLLATE_RULE_COUNT: c_int = 3 << 16;
    // SAFETY: the locale is live. For this item the result is no pointer, but holds a 32-bit count.
    let item = unsafe {
        if locale.is_null() {
            nl_langinfo(COLLATE_RULE_COUNT)
        } else {
            nl_langinfo_l(COLLATE_RULE_COUNT, locale)
        }
    };
    item.addr().to_ne_bytes()[..4] == [0; 4]
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn has_no_rules(_: *mut c_void) -> bool {
    false
}

struct LibcCollator(*mut c_void);

// SAFETY: the locale is never changed or freed, and POSIX lets threads collate with one at the same time.
unsafe impl Send for LibcCollator {}
// SAFETY: as for `Send`.
unsafe impl Sync for LibcCollator {}

impl Collator for LibcCollator {
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        let size = left.len() + right.len() + 2;
        let (mut small, mut large) = ([0u8; 512], Vec::new());
        let buffer = small.get_mut(..size).unwrap_or_else(|| {
            large.try_reserve_exact(size).expect("out of memory");
            large.resize(size, 0);
            &mut large
        });
        let (first, second) = buffer.split_at_mut(left.len() + 1);
        first[..left.len()].copy_from_slice(left);
        second[..right.len()].copy_from_slice(right);
        let (first, second) = (first.as_ptr().cast(), second.as_ptr().cast());
        // SAFETY: both strings end in a zero byte, and the locale is live.
        let order = unsafe {
            if self.0.is_null() { strcoll(first, second) } else { strcoll_l(first, second, self.0) }
        };
        order.cmp(&0).then_with(|| left.cmp(right))
    }
}

type IcuCompare = unsafe extern "C" fn(*mut c_void, *const u8, i32, *const u8, i32, *mut c_int) -> c_int;

/// `ucol_strcollUTF8` in the ICU that the server is linked with, whose symbols end in its major version.
fn icu_compare() -> Option<IcuCompare> {
    static FUNCTION: OnceLock<Option<IcuCompare>> = OnceLock::new();
    let find = |suffix: String| {
        let name = CString::new(format!("ucol_strcollUTF8{suffix}")).ok()?;
        // SAFETY: a null handle searches the server's own libraries, and this is the symbol's signature.
        unsafe {
            std::mem::transmute::<*mut c_void, Option<IcuCompare>>(dlsym(std::ptr::null_mut(), name.as_ptr()))
        }
    };
    *FUNCTION.get_or_init(|| {
        // Collators are thread-safe from version 53. If two versions are loaded, the server's cannot be told.
        let mut found = (53..128).map(|major| format!("_{major}")).chain([String::new()]).filter_map(find);
        found.next().filter(|_| found.next().is_none())
    })
}

struct IcuCollator {
    collator: *mut c_void,
    compare: IcuCompare,
}

// SAFETY: the collator is never changed or freed, and ICU lets threads compare with one at the same time.
unsafe impl Send for IcuCollator {}
// SAFETY: as for `Send`.
unsafe impl Sync for IcuCollator {}

impl Collator for IcuCollator {
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        let mut status = 0;
        // SAFETY: the collator is live, and the lengths, which are under 1 GB, are those of the strings.
        let order = unsafe {
            (self.compare)(
                self.collator,
                left.as_ptr(),
                left.len() as i32,
                right.as_ptr(),
                right.len() as i32,
                &mut status,
            )
        };
        assert!(status <= 0, "collation failed with ICU status {status}");
        order.cmp(&0).then_with(|| left.cmp(right))
    }
}

/// Latin, Cyrillic and common punctuation, whose case depends on no neighbour under any provider.
/// Greek and the combining marks are left out because theirs can.
const CONTEXT_FREE: [(char, char); 6] = [
    ('\u{80}', '\u{2FF}'),
    ('\u{400}', '\u{482}'),
    ('\u{48A}', '\u{52F}'),
    ('\u{1E00}', '\u{1EFF}'),
    ('\u{2000}', '\u{20CF}'),
    ('\u{2116}', '\u{2122}'),
];

/// What `lower` or `upper` makes of each character, learnt by asking PostgreSQL once.
pub struct CaseTable {
    upper: bool,
    /// Whether ASCII converts as in the C locale, which it does not in Turkish.
    pub has_plain_ascii: bool,
    encoding: Option<Encoding>,
    /// By code point: the bytes, padded, and then their number, which is 0 where nothing is known.
    converted: Vec<[u8; 8]>,
}

impl CaseTable {
    /// `collation` must be valid.
    pub fn of(collation: Oid, upper: bool) -> Arc<Self> {
        thread_local! {
            static TABLES: RefCell<HashMap<(Oid, bool), Arc<CaseTable>>> = RefCell::default();
        }
        TABLES.with_borrow(|tables| tables.get(&(collation, upper)).cloned()).unwrap_or_else(|| {
            let table = Arc::new(Self::learn(collation, upper));
            TABLES.with_borrow_mut(|tables| tables.insert((collation, upper), Arc::clone(&table)));
            table
        })
    }

    fn learn(collation: Oid, upper: bool) -> Self {
        let encoding = database_encoding();
        let wide = if encoding == Some(Encoding::Utf8) { &CONTEXT_FREE[..] } else { &[] };
        let characters = || ('\u{2}'..='\u{7F}').chain(wide.iter().flat_map(|&(first, last)| first..=last));
        let question: String = characters().flat_map(|character| [character, '\u{1}']).collect();
        let text = DatumType::of(pg_sys::TEXTOID);
        let function = Oid::from(if upper { builtin::UPPER } else { builtin::LOWER });
        // SAFETY: both functions take one text, here valid in the database's encoding, and return one.
        let answer = unsafe {
            let argument = text.datum(Value::Bytes(question.as_bytes()));
            text.scalar(pg_sys::OidFunctionCall1Coll(function, collation, argument), false)
        };
        let Scalar::Bytes(answer) = answer else { unreachable!("text is bytes") };
        let mut converted = vec![[0; 8]; characters().next_back().map_or(0, |last| last as usize + 1)];
        for (character, bytes) in characters().zip(answer.split(|&byte| byte == 1)) {
            if bytes.len() <= (3 * character.len_utf8()).min(7) {
                converted[character as usize][..bytes.len()].copy_from_slice(bytes);
                converted[character as usize][7] = bytes.len() as u8;
            }
        }
        let plain = |byte: u8| if upper { byte.to_ascii_uppercase() } else { byte.to_ascii_lowercase() };
        let has_plain_ascii =
            (2..0x80).all(|byte| converted[usize::from(byte)] == [plain(byte), 0, 0, 0, 0, 0, 0, 1]);
        Self { upper, has_plain_ascii, encoding, converted }
    }
}

impl CaseMap for CaseTable {
    fn convert(&self, text: &[u8], into: &mut Vec<u8>) -> bool {
        if text.is_ascii() && self.has_plain_ascii {
            if self.upper {
                into.extend(text.iter().map(u8::to_ascii_uppercase));
            } else {
                into.extend(text.iter().map(u8::to_ascii_lowercase));
            }
            return true;
        }
        let (Some(Encoding::Utf8), Ok(text)) = (self.encoding, str::from_utf8(text)) else { return false };
        for character in text.chars() {
            match (self.converted.get(character as usize), character) {
                // Copying all eight bytes and cutting back is faster than a copy of varying size.
                (Some(bytes @ [.., size @ 1..8]), _) => {
                    into.extend_from_slice(bytes);
                    into.truncate(into.len() - usize::from(8 - size));
                }
                // Kana, ideographs, Hangul and emoji have no case.
                (_, '\u{3000}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7A3}' | '\u{1F300}'..='\u{1FAFF}') => {
                    into.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                _ => return false,
            }
        }
        true
    }
}
