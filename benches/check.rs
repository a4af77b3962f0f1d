//! The speed and memory of `check` and `decode` on the flits of UALink's transaction layer.
//! `docs/reference/performance.md` gives the method.
//!
//!     cargo bench --bench check

mod common;

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use flitwise::verify::{Partner, Setup};

use self::common::{Cost, FLITWISE, Result, is_benchmarking, median, time_command};

const ROUNDS: usize = 5;
const COMMANDS: [&[&str]; 3] = [&["check"], &["decode"], &["decode", "--json"]];
/// The length of one flit as a line of hex text.
const LINE_BYTES: usize = "> ".len() + 128 + " 00\n".len();
const SMALL_FILE_BYTES: usize = 16 << 20;
const LARGE_FILE_BYTES: usize = 1 << 30;

fn main() -> Result<()> {
    if !is_benchmarking() {
        return Ok(());
    }
    let small_file = write_stream(SMALL_FILE_BYTES)?;
    let large_file = write_stream(LARGE_FILE_BYTES)?;
    for command in COMMANDS {
        let time = |path| time_command(FLITWISE, &[command, &["--layer", "ualink-tl", path]].concat());
        let costs = (0..ROUNDS).map(|_| time(&large_file)).collect::<Result<Vec<Cost>>>()?;
        println!(
            "{}: {:.0} flits/s; {:.1} MiB of memory for 16 MiB of hex, and {:.1} MiB for 1 GiB",
            command.join(" "),
            (LARGE_FILE_BYTES / LINE_BYTES) as f64 / median(costs.iter().map(|cost| cost.seconds)),
            time(&small_file)?.peak_mib,
            median(costs.iter().map(|cost| cost.peak_mib)),
        );
    }
    fs::remove_file(small_file)?;
    fs::remove_file(large_file)?;
    Ok(())
}

/// Writes both directions of a link from reset, while each end writes and reads 256 B in turn. Returns the file's path.
fn write_stream(bytes: usize) -> Result<String> {
    let path = format!("{}/tl-{bytes}.hex", env!("CARGO_TARGET_TMPDIR"));
    let mut file = BufWriter::new(File::create(&path)?);
    let partner = |id| Partner::new("ualink-tl", id, &Setup::default());
    let mut ends = [partner(0)?, partner(1)?];
    let data: [u8; 256] = std::array::from_fn(|index| index as u8);
    let mut issued = [0u64; 2];
    let mut flits_left = bytes / LINE_BYTES;
    for (side, mark) in [(0, '>'), (1, '<')].into_iter().cycle() {
        let other_side = 1 - side;
        while ends[side].outstanding() < 64 {
            let address = issued[side] % 4096 * 256;
            if issued[side].is_multiple_of(2) {
                ends[side].write(other_side as u16, address, &data)?;
            } else {
                ends[side].read(other_side as u16, address - 256, 256)?;
            }
            issued[side] += 1;
        }
        while ends[side].poll().is_some() {}

        let Some((flit, message_bits)) = ends[side].tick()? else { continue };
        ends[other_side].receive(&flit, message_bits)?;
        write!(file, "{mark} ")?;
        for &chunk in flit.as_chunks().0 {
            write!(file, "{:032x}", u128::from_be_bytes(chunk))?;
        }
        writeln!(file, " {message_bits:02b}")?;
        flits_left -= 1;
        if flits_left == 0 {
            break;
        }
    }
    file.flush()?;
    Ok(path)
}
