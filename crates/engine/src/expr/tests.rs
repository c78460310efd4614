//! Kernels against plain arithmetic, and the rules for which rows may reach the host.

use std::cell::RefCell;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::vector::LogicalType::{self, Date, Int16, Int32, Int64, Text};
use crate::vector::{BATCH_ROWS, Bitmap, Collation, Dictionary, Entries, EvalError, Scalar, Value, Vector};

/// Answers NULL, and records the first argument of each row that it was asked about.
#[derive(Default)]
struct Recorder(RefCell<Vec<Scalar>>);

impl Host for Recorder {
    fn call(&self, _: HostCall, args: &[&Vector], rows: &Bitmap, out: &mut Vector) -> Result<(), EvalError> {
        self.0.borrow_mut().extend(values(args[0], rows));
        out.fill_constant(Int64, Value::Null)
    }
}

fn values(vector: &Vector, rows: &Bitmap) -> Vec<Scalar> {
    rows.iter().map(|row| vector.value(row, &mut Entries::default()).unwrap().into()).collect()
}

fn words(words: impl IntoIterator<Item = i64>) -> Vector {
    let mut vector = Vector::default();
    vector.start_words().iter_mut().zip(words).for_each(|(slot, word)| *slot = word);
    vector
}

fn coded(entries: &[String], codes: &[u32], stripe_rows: usize) -> Vector {
    let (mut decoded, mut vector) = (Entries::default(), Vector::default());
    entries.iter().for_each(|entry| decoded.push(entry.as_bytes()).unwrap());
    vector.start_codes(&Dictionary::decoded(decoded, stripe_rows))[..codes.len()].copy_from_slice(codes);
    vector
}

fn call(function: Function, ty: LogicalType, args: Vec<Expr>) -> Expr {
    Expr { ty, op: Operator::Call(function, Retry(Some(HostCall(0)))), args }
}

fn integer(word: i64) -> Expr {
    Expr::constant(Scalar::Word(word), Int32)
}

/// The results, and what the host was asked about.
fn evaluate(expr: &Expr, columns: &[Vector], rows: Bitmap) -> (Vec<Scalar>, Vec<Scalar>) {
    let (host, mut evaluator) = (Recorder::default(), Evaluator::new(expr).unwrap());
    let batch = Batch { columns, host: &host, scanned_rows: rows.count() };
    (values(evaluator.evaluate(&batch, &rows).unwrap(), &rows), host.0.take())
}

fn of_any_size() -> impl Strategy<Value = i64> {
    (prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX)], 0..64).prop_map(|(word, shift)| word >> shift)
}

fn like_by_recursion(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like_by_recursion(rest, &text[skipped..])),
        [first, rest @ ..] => {
            text.first().is_some_and(|c| first == c || *first == '_') && like_by_recursion(rest, &text[1..])
        }
    }
}

proptest! {
    #[test]
    fn integer_kernels_decline_exactly_the_failures(
        pairs in prop::collection::vec((of_any_size(), of_any_size()), 1..200),
        ty in prop::sample::select(vec![Int16, Int32, Int64]),
    ) {
        let (least, greatest) = ty.word_range();
        let pairs: Vec<_> = pairs.iter()
            .map(|(a, b)| (*a.clamp(&least, &greatest), *b.clamp(&least, &greatest))).collect();
        let columns = [words(pairs.iter().map(|pair| pair.0)), words(pairs.iter().map(|pair| pair.1))];
        let functions =
            [Function::Add, Function::Subtract, Function::Multiply, Function::Divide, Function::Modulo];
        let exact =
            [i128::checked_add, i128::checked_sub, i128::checked_mul, i128::checked_div, i128::checked_rem];
        for (function, exact) in functions.into_iter().zip(exact) {
            let expr = call(function, ty, vec![Expr::column(0, ty), Expr::column(1, ty)]);
            let (results, _) = evaluate(&expr, &columns, Bitmap::first(pairs.len()));
            for (&(a, b), result) in pairs.iter().zip(results) {
                let expected = exact(a.into(), b.into())
                    .filter(|word| (least.into()..=greatest.into()).contains(word));
                prop_assert_eq!(&result, &expected.map_or(Scalar::Null, |word| Scalar::Word(word as i64)));
                let bounds = |column| Some([(a.min(0), a.max(0)), (b, b)][column]);
                let (low, high) = expr.bounds(&bounds);
                match result {
                    Scalar::Word(word) => prop_assert!((low..=high).contains(&word)),
                    _ => prop_assert!(expr.can_fail_within(&bounds)),
                }
            }
        }
    }

    #[test]
    fn like_agrees_with_its_definition(
        pattern in "[ab%_é]{0,6}",
        texts in prop::collection::hash_set("[abé]{0,6}", 1..40),
    ) {
        let texts: Vec<String> = texts.into_iter().collect();
        let compiled = Arc::new(LikePattern::new(pattern.as_bytes(), Encoding::Utf8).unwrap());
        let expr = Expr::boolean(Operator::Like(Arc::clone(&compiled)), vec![Expr::column(0, Text)]);
        let column = coded(&texts, &(0..texts.len() as u32).collect::<Vec<_>>(), texts.len());
        let (results, _) = evaluate(&expr, &[column], Bitmap::first(texts.len()));
        for (text, result) in texts.iter().zip(results) {
            let expected = like_by_recursion(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
            prop_assert_eq!(result, Scalar::Word(expected.into()), "{}", text);
            let has_prefix = text.as_bytes().starts_with(compiled.prefix());
            let prefix_is_sound =
                if expected { has_prefix } else { !(has_prefix && compiled.is_prefix_only()) };
            prop_assert!(prefix_is_sound);
        }
    }
}

#[test]
fn the_calendar_agrees_with_counting_days() {
    let extract = |field| Function::Time(TimeFunction::Extract(field), None);
    let (mut date, mut day_of_year) = ([1, 1, 1], 1);
    for first in (-730_119..200_000).step_by(BATCH_ROWS) {
        let fields = [Field::Year, Field::Month, Field::Day, Field::DayOfYear].map(|field| {
            let expr = call(extract(field), LogicalType::NUMERIC, vec![Expr::column(0, Date)]);
            evaluate(&expr, &[words(first..)], Bitmap::FULL).0
        });
        for row in 0..BATCH_ROWS {
            let [year, month, day] = date;
            for (field, expected) in fields.iter().zip([year, month, day, day_of_year]) {
                let Scalar::Bytes(payload) = &field[row] else { panic!("{date:?} was declined") };
                assert_eq!(
                    pgcolumnar_format::numeric::parse(payload),
                    Some((expected.into(), 0)),
                    "{date:?}"
                );
            }
            let february = 28 + i32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
            let length = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1];
            (date, day_of_year) = match (month, day == length) {
                (12, true) => ([year + 1, 1, 1], 1),
                (_, true) => ([year, month + 1, 1], day_of_year + 1),
                _ => ([year, month, day + 1], day_of_year + 1),
            };
        }
    }
}

#[test]
fn guarded_rows_never_reach_the_host() {
    let divisor = Expr::column(0, Int32);
    let quotient = call(Function::Divide, Int32, vec![integer(12), divisor.clone()]);
    let is_zero = Expr::compare(Comparison::Equal, Collation::Bytewise, divisor, integer(0));
    let case = Expr { ty: Int32, op: Operator::Case, args: vec![is_zero, integer(-1), quotient.clone()] };
    let columns = [words([4, 0, 3])];
    assert_eq!(evaluate(&case, &columns, Bitmap::first(3)), ([3, -1, 4].map(Scalar::Word).into(), vec![]));
    assert_eq!(evaluate(&quotient, &columns, Bitmap::first(3).filter(|row| row != 1)).1, []);
    assert_eq!(evaluate(&quotient, &columns, Bitmap::first(3)).1, [Scalar::Word(12)]);
}

#[test]
fn speculation_keeps_the_rows_that_need_the_host() {
    let quotient = call(Function::Divide, Int32, vec![integer(12), Expr::column(0, Int32)]);
    let condition = Expr::compare(Comparison::Greater, Collation::Bytewise, quotient, integer(3));
    let (host, mut rows) = (Recorder::default(), Bitmap::first(3));
    let batch = Batch { columns: &[words([2, 0, 6])], host: &host, scanned_rows: 3 };
    let undecided = Evaluator::new(&condition).unwrap().filter_speculatively(&batch, &mut rows).unwrap();
    assert_eq!((Vec::from_iter(rows.iter()), Vec::from_iter(undecided.iter())), (vec![0, 1], vec![1]));
    assert_eq!(host.0.take(), []);
}

#[test]
fn the_host_sees_each_used_entry_once_and_no_other() {
    let entries = ["1", "unused", "used", "2", "5", "6", "7", "8", "9"].map(String::from);
    let cast = call(Function::Cast, Int32, vec![Expr::column(0, Text)]);
    for (codes, stripe_rows) in [(&[2, 3][..], 2), (&[2, 3, 2, 2], 100_000)] {
        let (results, asked) =
            evaluate(&cast, &[coded(&entries, codes, stripe_rows)], Bitmap::first(codes.len()));
        assert_eq!(results[..2], [Scalar::Null, Scalar::Word(2)]);
        assert_eq!(asked, [Value::Bytes(b"used").into()]);
    }
}

#[test]
fn a_string_function_of_a_dictionary_gives_one_without_duplicates() {
    let entries = ["ab", "b", "ac"].map(String::from);
    let left = call(
        Function::Text(TextFunction::Left, Encoding::Utf8),
        Text,
        vec![Expr::column(0, Text), integer(1)],
    );
    let batch =
        Batch { columns: &[coded(&entries, &[2, 1, 0], 3)], host: &Recorder::default(), scanned_rows: 3 };
    let mut evaluator = Evaluator::new(&left).unwrap();
    let result = evaluator.evaluate(&batch, &Bitmap::first(3)).unwrap();
    assert_eq!((result.dictionary().unwrap().len(), &result.codes()[..3]), (2, &[0, 1, 0][..]));
}

#[test]
fn patterns_whose_match_is_in_doubt_are_refused() {
    for pattern in
        ["a?(?:ab)?(b?)", "(a+?)", "(a|b)*", r"(a)\1", r"\ba", "(?=a)", "a{2", "[z-a]", "***=a", "(?i)a"]
    {
        assert!(Regex::for_replacing(pattern, false).is_none(), "{pattern}");
    }
    assert!(Regex::for_replacing(r"^ab?:(?:cd)?([^/]+)/.*$", false).is_some());
}
