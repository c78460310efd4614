//! The build script. It turns the feature `pgN` into `cfg(pg_since = "M")` for every major M up to N, so that
//! code names the release that made a change, and needs no edit for the releases that keep it.

const MAJORS: std::ops::RangeInclusive<u32> = 13..=19;

fn main() {
    println!("cargo::rerun-if-changed=src/compat/build.rs");
    // src/errors/shortage.rs has the wrapper and its reason.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=CopyErrorData");
    let chosen =
        MAJORS.into_iter().find(|major| std::env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some());
    for major in MAJORS {
        println!("cargo::rustc-check-cfg=cfg(pg_since, values(\"{major}\"))");
        if Some(major) <= chosen {
            println!("cargo::rustc-cfg=pg_since=\"{major}\"");
        }
    }
}
