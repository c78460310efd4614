//! `tpch-generator DIRECTORY` writes the query templates and their answers at scale factor 1.
//!
//! `tpch-generator DIRECTORY SCALE SHARE SHARES` writes one share of the tables' rows, counted from 0, in a file
//! for each table and processor.

use std::error::Error;
use std::fmt::{Display, Write as _};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::thread;

use tpchgen::generators::*;
use tpchgen::q_and_a::QueryAndAnswer;

fn write_rows(path: PathBuf, rows: impl IntoIterator<Item: Display>) -> io::Result<()> {
    let (mut file, mut line) = (BufWriter::with_capacity(1 << 20, File::create(path)?), String::new());
    for row in rows {
        line.clear();
        write!(line, "{row}").map_err(io::Error::other)?;
        // COPY takes no delimiter after the last field.
        writeln!(file, "{}", line.trim_end_matches('|'))?;
    }
    file.flush()
}

fn write_part(directory: &Path, scale: f64, part: i32, part_count: i32) -> io::Result<()> {
    let path = |table: &str| directory.join(format!("{table}.{part:06}.tbl"));
    if part == 1 {
        write_rows(path("region"), RegionGenerator::new(scale, 1, 1).iter())?;
        write_rows(path("nation"), NationGenerator::new(scale, 1, 1).iter())?;
    }
    write_rows(path("part"), PartGenerator::new(scale, part, part_count).iter())?;
    write_rows(path("supplier"), SupplierGenerator::new(scale, part, part_count).iter())?;
    write_rows(path("partsupp"), PartSuppGenerator::new(scale, part, part_count).iter())?;
    write_rows(path("customer"), CustomerGenerator::new(scale, part, part_count).iter())?;
    write_rows(path("orders"), OrderGenerator::new(scale, part, part_count).iter())?;
    write_rows(path("lineitem"), LineItemGenerator::new(scale, part, part_count).iter())
}

fn write_texts(directory: &Path) -> Result<(), Box<dyn Error>> {
    for number in 1..=22 {
        let texts = QueryAndAnswer::new(number, 1.0)?;
        fs::write(directory.join(format!("{number}.sql")), texts.query())?;
        fs::write(directory.join(format!("{number}.answer")), texts.answer())?;
    }
    Ok(())
}

fn write_share(directory: &Path, scale: f64, share: i32, share_count: i32) -> Result<(), Box<dyn Error>> {
    let thread_count = thread::available_parallelism()?.get() as i32;
    thread::scope(|scope| {
        let spawn =
            |part| scope.spawn(move || write_part(directory, scale, part, share_count * thread_count));
        let writers: Vec<_> = (1..=thread_count).map(|part| spawn(share * thread_count + part)).collect();
        writers.into_iter().try_for_each(|writer| Ok(writer.join().map_err(|_| "a writer panicked")??))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [directory] => write_texts(directory.as_ref()),
        [directory, scale, share, shares] => {
            write_share(directory.as_ref(), scale.parse()?, share.parse()?, shares.parse()?)
        }
        _ => Err("usage: tpch-generator DIRECTORY [SCALE SHARE SHARES]".into()),
    }
}
