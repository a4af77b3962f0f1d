//! The sizes of a sweep, with the flags of nccl-tests.

use clap::Args;

use crate::Failure;

#[derive(Args)]
pub struct Sizes {
    /// The smallest size; K, M and G are powers of 1024, as in nccl-tests
    #[arg(short = 'b', long = "minbytes", value_name = "SIZE", default_value = "8", value_parser = size)]
    least: u64,
    /// The largest size
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", default_value = "8G", value_parser = size)]
    most: u64,
    /// The factor from one size to the next
    #[arg(short = 'f', long = "stepfactor", value_name = "N", default_value = "2", value_parser = clap::value_parser!(u64).range(2..=1 << 42))]
    factor: u64,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power =
        ["K", "M", "G", "T"].iter().position(|prefix| unit.starts_with(prefix)).map_or(0, |place| place as i32 + 1);
    let base: f64 = match &unit[power.min(1) as usize..] {
        "" | "IB" => 1024.0,
        "B" => 1000.0,
        _ => f64::NAN,
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .map_or(f64::NAN, |number| number * if base.is_nan() { base } else { base.powi(power) });
    (1.0..=(1u64 << 42) as f64)
        .contains(&bytes)
        .then_some(bytes as u64)
        .ok_or("give from 1 B to 4 TiB, such as 8, 64K, 128M or 2GiB")
}

impl Sizes {
    pub fn list(&self) -> Result<Vec<u64>, Failure> {
        if self.least > self.most {
            return Err(format!(
                "-b is {} B and -e is {} B\nhelp: the smallest size cannot be above the largest",
                self.least, self.most
            )
            .into());
        }
        let sizes = std::iter::successors(Some(self.least), |size| size.checked_mul(self.factor));
        Ok(sizes.take_while(|&size| size <= self.most).collect())
    }
}
