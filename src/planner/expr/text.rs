//! String, pattern and `jsonb` functions.

use std::sync::Arc;

use pgcolumnar_engine::expr::{
    CaseMap, Encoding, Expr, Function, LikePattern, Operator, Regex, Replacement, Shared, TextFunction,
};
use pgcolumnar_engine::vector::LogicalType::{Binary, Char, Int32, OtherBytes, Text};
use pgcolumnar_engine::vector::Scalar;
use pgrx::pg_sys;

use super::site::{Site, folded};
use crate::compat::expr::{SPLIT_PART_COUNTS_BACKWARDS, builtin};
use crate::executor::collation::{CaseTable, database_encoding, is_deterministic};
use crate::planner::nodes::Expression;

/// Each part of a `concat` makes the expression one level deeper.
const MAX_CONCATENATED: usize = 8;

pub fn translate(site: &Site<'_>) -> Option<Expr> {
    let types = site.types();
    let bytewise = |function| Function::Text(function, Encoding::SingleByte);
    let is_jsonb = || site.arg_nodes[0].type_oid() == pg_sys::JSONBOID;
    match (site.name, &types[..]) {
        ("octet_length", [Text | Char { .. } | Binary]) | ("length", [Binary]) => {
            site.total(bytewise(TextFunction::Length))
        }
        ("text", [Char { .. }]) => Some(site.args[0].clone().unpadded()),
        ("||", [Text, Text] | [Binary, Binary]) => site.call(bytewise(TextFunction::Concatenate)),
        ("substr" | "substring", [Binary, Int32] | [Binary, Int32, Int32]) => {
            site.call(bytewise(TextFunction::Substring))
        }
        ("->" | "->>", [OtherBytes, Text | Int32]) if is_jsonb() => {
            site.call(bytewise(TextFunction::JsonField))
        }
        ("?", [OtherBytes, Text]) if is_jsonb() => site.call(bytewise(TextFunction::JsonExists)),
        ("#>" | "#>>", [OtherBytes, _]) if is_jsonb() => site.null_by_constant().or_else(|| {
            let steps = site.arg_nodes[1].elements(site.bytes(1)?).1.into_iter();
            let steps = steps.map(|step| if let Scalar::Bytes(step) = step { Some(step) } else { None });
            let steps = steps.collect::<Option<Arc<_>>>().filter(|steps| !steps.is_empty())?;
            site.call_with(bytewise(TextFunction::JsonPath(steps)), &[0])
        }),
        ("concat", _) if types.len() <= MAX_CONCATENATED => concatenate(site),
        (_, [Text | Char { .. }, ..]) => by_characters(site, database_encoding()?),
        _ => None,
    }
}

fn by_characters(site: &Site<'_>, encoding: Encoding) -> Option<Expr> {
    let function = |function| Function::Text(function, encoding);
    let trim = |start, end| site.total(function(TextFunction::Trim { start, end }));
    match (site.name, &site.types()[..]) {
        ("length" | "char_length" | "character_length", [ty]) => {
            let text = if ty.is_char() { site.args[0].clone().unpadded() } else { site.args[0].clone() };
            Some(Expr::total_call(function(TextFunction::Length), Int32, vec![text]))
        }
        ("substr" | "substring", [Text, Int32] | [Text, Int32, Int32]) => {
            site.call(function(TextFunction::Substring))
        }
        ("left", [Text, Int32]) => site.call(function(TextFunction::Left)),
        ("right", [Text, Int32]) => site.call(function(TextFunction::Right)),
        ("reverse", [Text]) => site.call(function(TextFunction::Reverse)),
        ("btrim", [Text] | [Text, Text]) => trim(true, true),
        ("ltrim", [Text] | [Text, Text]) => trim(true, false),
        ("rtrim", [Text] | [Text, Text]) => trim(false, true),
        _ if !is_deterministic(site.collation) => None,
        ("lower" | "upper", [Text]) => site.call(change_case(site, site.name == "upper", encoding)),
        ("strpos" | "position", [Text, Text]) => site.total(function(TextFunction::Position)),
        ("starts_with" | "^@", [Text, Text]) => site.total(function(TextFunction::StartsWith)),
        ("replace", [Text, Text, Text]) => site.call(function(TextFunction::Replace)),
        ("split_part", [Text, Text, Int32])
            if SPLIT_PART_COUNTS_BACKWARDS || site.args[2].as_word() > Some(0) =>
        {
            site.call(function(TextFunction::SplitPart))
        }
        ("~~" | "!~~" | "~~*" | "!~~*", [_, Text]) => {
            site.null_by_constant().or_else(|| like(site, encoding))
        }
        ("~" | "!~" | "~*" | "!~*" | "regexp_like" | "regexp_replace" | "substring", [_, Text, ..])
            if encoding == Encoding::Utf8 =>
        {
            site.null_by_constant().or_else(|| regex(site))
        }
        _ => None,
    }
}

/// `concat` is `||` with the empty string for NULL.
fn concatenate(site: &Site<'_>) -> Option<Expr> {
    let parts = site.args.iter().zip(site.arg_nodes).map(|(arg, node)| {
        let text = match arg.ty {
            Text => arg.clone(),
            _ if node.type_oid() == pg_sys::UNKNOWNOID => Expr::constant(arg.as_constant()?.clone(), Text),
            ty if ty.is_integer() => Expr::total_call(Function::Cast, Text, vec![arg.clone()]),
            _ => return None,
        };
        Some(folded(Expr {
            ty: Text,
            op: Operator::Coalesce,
            args: vec![text, Expr::constant(Scalar::Bytes([].into()), Text)],
        }))
    });
    parts.collect::<Option<Vec<_>>>()?.into_iter().reduce(|left, right| {
        let retry =
            Expression::synthesize(pg_sys::F_TEXTCAT, pg_sys::TEXTOID, &[pg_sys::TEXTOID; 2], site.collation);
        site.retried_as(
            retry,
            Function::Text(TextFunction::Concatenate, Encoding::SingleByte),
            Text,
            vec![left, right],
        )
    })
}

fn change_case(site: &Site<'_>, upper: bool, encoding: Encoding) -> Function {
    Function::Text(TextFunction::ChangeCase(Shared(CaseTable::of(site.collation, upper))), encoding)
}

fn like(site: &Site<'_>, encoding: Encoding) -> Option<Expr> {
    let (mut input, mut pattern) = (site.args[0].clone(), site.bytes(1)?.to_vec());
    if site.name.ends_with('*') {
        // In UTF-8, ILIKE is LIKE with `lower` on both sides.
        pattern.clear();
        if encoding != Encoding::Utf8
            || !CaseTable::of(site.collation, false).convert(site.bytes(1)?, &mut pattern)
        {
            return None;
        }
        let retry =
            Expression::synthesize(builtin::LOWER, pg_sys::TEXTOID, &[pg_sys::TEXTOID], site.collation);
        input = site.retried_as(retry, change_case(site, false, encoding), Text, vec![input]);
    }
    let pattern = Arc::new(LikePattern::new(&pattern, encoding)?);
    let test = Expr::boolean(Operator::Like(pattern), vec![input]);
    Some(if site.name.starts_with('!') { Expr::boolean(Operator::Not, vec![test]) } else { test })
}

fn regex(site: &Site<'_>) -> Option<Expr> {
    let flags_position = match site.name {
        "regexp_replace" => 3,
        "substring" if site.args.len() > 2 => return None,
        _ => 2,
    };
    let flags = if site.args.len() > flags_position { site.text(flags_position)? } else { "" };
    let ignore_case = site.name.ends_with('*') || flags.contains('i');
    let known_flags = if site.name == "regexp_replace" { "gi" } else { "i" };
    let pairs_ascii =
        || [false, true].into_iter().all(|upper| CaseTable::of(site.collation, upper).has_plain_ascii);
    if !flags.chars().all(|flag| known_flags.contains(flag)) || ignore_case && !pairs_ascii() {
        return None;
    }
    let (pattern, shared) = (site.text(1)?, |regex| Shared(Arc::new(regex)));
    let function = match site.name {
        "substring" => TextFunction::RegexExtract(shared(Regex::for_extracting(pattern)?)),
        "regexp_replace" => TextFunction::RegexReplace(
            shared(Regex::for_replacing(pattern, ignore_case)?),
            Replacement::new(site.bytes(2)?, flags.contains('g'))?,
        ),
        _ => TextFunction::Matches {
            regex: shared(Regex::for_matching(pattern, ignore_case)?),
            negated: site.name.starts_with('!'),
        },
    };
    site.call_with(Function::Text(function, Encoding::Utf8), &[0])
}
