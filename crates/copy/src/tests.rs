//! Random tables are written out and parsed back. The tests on a server compare with PostgreSQL's parser.

use pgcolumnar_format::{InputColumn, Value};
use proptest::prelude::*;

use crate::{Dialect, Field, FieldType, Lines, Parser, Quoting, number, time};

fn dialects() -> impl Strategy<Value = Dialect> {
    let quoting = prop::option::of(prop::sample::select(vec![b'"', b'\\']));
    (quoting, any::<bool>()).prop_map(|(escape, is_crlf)| Dialect {
        delimiter: b',',
        quoting: escape.map(|escape| Quoting { quote: b'"', escape }),
        null_marker: if escape.is_some() { Vec::new() } else { b"\\N".to_vec() },
        default_marker: None,
        is_crlf,
        must_be_utf8: true,
    })
}

fn write_field(dialect: &Dialect, field: Option<&str>, out: &mut Vec<u8>) {
    let Some(field) = field else { return out.extend(&dialect.null_marker) };
    let (quote, escape, special) = match dialect.quoting {
        Some(Quoting { quote, escape }) => (Some(quote), escape, vec![quote, escape]),
        None => (None, b'\\', b"\\,\r\n".to_vec()),
    };
    let quote = quote.filter(|_| field.is_empty() || field.contains(['"', '\\', ',', '\r', '\n']));
    out.extend(quote);
    for byte in field.bytes() {
        out.extend(special.contains(&byte).then_some(escape));
        out.push(byte);
    }
    out.extend(quote);
}

fn parse(dialect: &Dialect, types: &[Option<FieldType>], text: &[u8]) -> (Vec<InputColumn>, Lines) {
    let field = |&native_type| Field { native_type, force_null: false, force_not_null: false };
    Parser::new(dialect.clone(), types.iter().map(field).collect())
        .parse(&mut text.to_vec(), Vec::new())
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn strings_come_back(
        dialect in dialects(),
        rows in prop::collection::vec(prop::array::uniform3(prop::option::of("[aé\"\\\\,\r\n]{0,3}|[a-z]{0,70}")), 1..40),
        repeats in 1..100usize,
        cut in any::<prop::sample::Index>(),
    ) {
        let rows: Vec<_> = rows.iter().cycle().take(rows.len() * repeats).collect();
        let (mut text, mut ends) = (Vec::new(), vec![0]);
        for row in &rows {
            for field in *row {
                write_field(&dialect, field.as_deref(), &mut text);
                text.push(b',');
            }
            text.pop();
            text.extend(if dialect.is_crlf { &b"\r\n"[..] } else { b"\n" });
            ends.push(text.len());
        }
        let (columns, lines) = parse(&dialect, &[None; 3], &text);
        prop_assert_eq!((0..=lines.row_count()).map(|row| lines.start(row)).collect::<Vec<_>>(), &ends[..]);
        for (index, row) in rows.iter().enumerate() {
            for (column, field) in columns.iter().zip(*row) {
                let expected = field.as_ref().map_or(Value::Null, |field| Value::Bytes(field.as_bytes()));
                prop_assert_eq!(column.values().get(index), expected);
            }
        }
        let cut = cut.index(text.len() + 1);
        prop_assert_eq!(dialect.whole_lines_len(&text[..cut]), ends[ends.partition_point(|&end| end <= cut) - 1]);
    }

    #[test]
    fn any_bytes_give_whole_rows(dialect in dialects(), text in prop::bits::u8::ANY.prop_flat_map(|len| {
        prop::collection::vec(prop::sample::select(b"11111,,,\n\n\n\"\\.\r\0\xC3".to_vec()), usize::from(len))
    })) {
        let (columns, lines) = parse(&dialect, &[Some(FieldType::Integer { bit_count: 16 }), None], &text);
        prop_assert!(columns.iter().all(|column| column.values().len() == lines.row_count()));
        prop_assert!(lines.start(lines.row_count()) <= dialect.whole_lines_len(&text));
    }

    #[test]
    fn numbers_agree_with_the_standard_library(fields in prop::collection::vec("-?[0-9]{0,20}[./:]?[0-9]{0,9}", 200)) {
        for field in fields {
            let expected = field.parse().ok().filter(|_| field.trim_start_matches('-').len() <= 19);
            let text = format!("{field}1234567890123456");
            let (words, failures) = number::integers(text.as_bytes(), [0; _], [field.len() as u32; _], 64);
            prop_assert_eq!(Some(words[0]).filter(|_| failures & 1 == 0), expected);
            prop_assert_eq!(number::float64(field.as_bytes()).map(f64::to_bits), field.parse().ok().map(f64::to_bits));
            prop_assert_eq!(number::float32(field.as_bytes()).map(f32::to_bits), field.parse().ok().map(f32::to_bits));
        }
    }
}

#[test]
fn every_day_follows_the_one_before() {
    let mut expected = time::date(b"1599-12-31").unwrap();
    for (year, month, day) in
        (1600..2401).flat_map(|y| (0..14).flat_map(move |m| (0..33).map(move |d| (y, m, d))))
    {
        if let Some(days) = time::date(format!("{year}-{month:02}-{day:02}").as_bytes()) {
            expected += 1;
            assert_eq!(days, expected);
        }
    }
    assert_eq!((time::date(b"2000-01-01"), expected), (Some(0), 146_097 + 365));
}
