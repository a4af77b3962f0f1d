//! The flags that choose the sizes for `flitwise collective`. They are those of nccl-tests.

use clap::Args;

use crate::console::CommandError;

const MAX_SIZE: u64 = 1 << 42;

#[derive(Args)]
pub struct SizeArgs {
    /// The smallest size; K, M and G are powers of 1024, as in nccl-tests
    #[arg(short = 'b', long = "minbytes", value_name = "SIZE", default_value = "8", value_parser = size)]
    min: u64,
    /// The largest size
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", default_value = "8G", value_parser = size)]
    max: u64,
    /// The factor from one size to the next
    #[arg(short = 'f', long = "stepfactor", value_name = "N", default_value = "2")]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=MAX_SIZE))]
    factor: u64,
}

fn size(text: &str) -> Result<u64, String> {
    match flitwise::parse_size(text)? {
        bytes @ 1..=MAX_SIZE => Ok(bytes),
        _ => Err("give from 1 B to 4 TiB, such as 8, 64K, 128M or 2GiB".into()),
    }
}

impl SizeArgs {
    pub fn list(&self) -> Result<Vec<u64>, CommandError> {
        if self.min > self.max {
            return Err(format!(
                "-b is {} B and -e is {} B\nhelp: the smallest size cannot be above the largest",
                self.min, self.max
            )
            .into());
        }
        let sizes = std::iter::successors(Some(self.min), |size| size.checked_mul(self.factor));
        Ok(sizes.take_while(|&size| size <= self.max).collect())
    }
}
