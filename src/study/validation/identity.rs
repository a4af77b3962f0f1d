//! Works out which collective a run timed and on how many ranks, and checks both against the run's own figures.

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text;
use flitwise_workload::Collective;

use super::diagnostics::refusal;
use super::names;
use super::ranks::RankLayout;
use super::row::{Check, Closeness, SizeRow};

/// When the number of ranks must be derived from the figures, numbers up to this one are tried.
const MAX_DERIVED_RANKS: u32 = 4096;

/// Which of the columns that changed between versions a table has.
#[derive(Clone, Copy)]
pub struct Columns {
    pub has_operator: bool,
    pub has_root: bool,
    /// Whether the table may be from before June 2020. A table with a column `#wrong` is newer.
    pub may_be_old: bool,
}

impl Default for Columns {
    fn default() -> Self {
        Self { has_operator: true, has_root: true, may_be_old: false }
    }
}

/// Everything that helps to determine a run's collective and its number of ranks.
pub struct Evidence<'a> {
    /// The run's rows, of which there is at least one.
    pub rows: &'a [SizeRow],
    pub columns: Columns,
    /// The name that the test printed for itself.
    pub test: Option<&'a str>,
    /// The program in a command line that the log shows before the run.
    pub command: Option<&'a str>,
    pub file_name: &'a str,
    /// The value of `workload.collective`.
    pub given: Option<Collective>,
    pub layout: Option<RankLayout>,
    /// The ranks that something other than the list of devices states.
    pub stated_ranks: Option<u32>,
    /// The line that a refusal points to.
    pub line: Option<usize>,
}

impl Evidence<'_> {
    /// Returns the collective and the ranks of one communicator. A guess adds to `warnings`.
    pub fn identify(&self, warnings: &mut Vec<String>) -> Result<(Collective, u32), Diagnostic> {
        let mut candidates = self.candidates()?;
        let ranks = self.ranks(&candidates, warnings)?;
        candidates.retain(|&collective| self.first_mismatch(collective, ranks).is_none());
        // Where sizes are too small for busbw to tell, the count still shows whether each rank has a share.
        let counts_as = |collective: &Collective| {
            let shares = if collective.has_shares() { ranks } else { 1 };
            self.rows.iter().all(|row| row.counts_shares_of(shares))
        };
        if candidates.iter().any(counts_as) {
            candidates.retain(counts_as);
        }
        match candidates[..] {
            [only] => Ok((only, ranks)),
            _ => Ok((self.choose(&candidates, warnings)?, ranks)),
        }
    }

    /// Returns the collectives that the test's name allows, or else its `redop` and `root` columns.
    fn candidates(&self) -> Result<Vec<Collective>, Diagnostic> {
        use Collective::*;
        if let Some(test) = self.test {
            return Ok(vec![names::collective(test).ok_or_else(|| self.not_modelled(test))?]);
        }
        let other_command = self.command.filter(|command| names::other_test_in(command).is_some());
        let other_file = names::other_test_in(self.file_name).filter(|_| self.command.is_none());
        if let Some(test) = other_command.or(other_file) {
            return Err(self.not_modelled(test));
        }
        let row = &self.rows[0];
        let reduces = row.operator.as_deref().is_some_and(|operator| operator != "none");
        let Columns { has_operator, has_root, .. } = self.columns;
        Ok(match (reduces, row.has_root) {
            (true, true) => vec![Reduce],
            (false, true) => vec![Broadcast, Gather, Scatter],
            // Since all tests have had the same columns, sendrecv has printed `sum`.
            (true, false) if has_root => vec![AllReduce, ReduceScatter, SendRecv],
            (true, false) => vec![AllReduce, ReduceScatter],
            (false, false) if has_root => vec![AllGather, AllToAll, SendRecv],
            (false, false) if has_operator => vec![AllToAll, SendRecv],
            (false, false) => vec![AllGather, SendRecv],
        })
    }

    fn not_modelled(&self, test: &str) -> Diagnostic {
        let cause = format!("the test is {test}, which is not one of the collectives that are modelled");
        let remedy = "give runs of all_reduce, all_gather, reduce_scatter, alltoall, sendrecv, broadcast, reduce, \
                      gather or scatter";
        refusal(self.line, cause, remedy)
    }

    /// Returns the first row whose figures are not those of `collective` on `ranks` ranks.
    fn first_mismatch(&self, collective: Collective, ranks: u32) -> Option<&SizeRow> {
        self.rows.iter().find(|row| !row.fits(collective, ranks, self.columns.may_be_old, Closeness::Close))
    }

    /// Returns the number of ranks that the figures alone show, if they allow only one.
    fn derived_ranks(&self, candidates: &[Collective]) -> Option<u32> {
        let fastest = self.rows.iter().max_by(|a, b| a.algbw.value.total_cmp(&b.algbw.value))?;
        let mut possible = (2..=MAX_DERIVED_RANKS).filter(|&ranks| {
            candidates.iter().any(|&collective| {
                fastest.fits(collective, ranks, self.columns.may_be_old, Closeness::Exact)
                    && self.first_mismatch(collective, ranks).is_none()
            })
        });
        let first = possible.next()?;
        possible.next().is_none().then_some(first)
    }

    /// Returns the number of ranks in one communicator. At least one of `candidates` fits that number.
    fn ranks(&self, candidates: &[Collective], warnings: &mut Vec<String>) -> Result<u32, Diagnostic> {
        let Some(stated) = self.layout.and_then(|layout| layout.ranks).or(self.stated_ranks) else {
            return self.derived_ranks(candidates).ok_or_else(|| {
                let cause = "the log does not list its ranks, and its figures do not settle how many there were";
                refusal(self.line, cause, "keep the log's `# Rank` lines")
            });
        };
        if stated < 2 {
            let cause = "each communicator has one rank, so no data crossed the fabric";
            let remedy = "run on two GPUs or more; under mpirun or srun, the tests must be built with MPI=1";
            return Err(refusal(self.line, cause, remedy));
        }
        let mismatches: Option<Vec<&SizeRow>> =
            candidates.iter().map(|&collective| self.first_mismatch(collective, stated)).collect();
        let Some(mismatches) = mismatches else { return Ok(stated) };

        let derived = self.derived_ranks(candidates);
        // A list without the column `RowGroup` does not show that `NCCL_TESTS_SPLIT_MASK` split the run.
        let may_hide_groups = self.layout.is_some_and(|layout| layout.groups.is_none() && layout.hosts == 1);
        if let Some(ranks) = derived.filter(|&ranks| may_hide_groups && stated.is_multiple_of(ranks)) {
            warnings.push(format!(
                "the log lists {stated} ranks and its figures are those of {ranks}, so it is taken for a run that was \
                 split into groups; one group is simulated"
            ));
            return Ok(ranks);
        }
        let row = mismatches.into_iter().max_by_key(|row| row.line).expect("there is a candidate");
        let collective = match (self.test, candidates) {
            (Some(_), [only]) => only.with_article(),
            _ => "any modelled collective".into(),
        };
        let mut cause = format!(
            "the count, algbw and busbw of the row of {} B are not those of {collective} on the run's {stated} ranks",
            row.size
        );
        if let Some(ranks) = derived {
            cause += &format!(", but on {ranks}");
        }
        let remedy = "give the whole log as the test printed it, with all its `# Rank` lines";
        Err(refusal(row.line, cause, remedy))
    }

    /// Chooses among collectives whose tables are alike.
    fn choose(&self, candidates: &[Collective], warnings: &mut Vec<String>) -> Result<Collective, Diagnostic> {
        let is_candidate = |collective: &Collective| candidates.contains(collective);
        let by_checks = self.choose_by_checks(candidates);
        // A skipped check outweighs a name. A check that was made does not, since a fork may have added it.
        let agrees_with_checks =
            |&named: &Collective| by_checks.is_none_or(|checked| checked == named || !skips_in_place(checked));
        let by_command = self.command.and_then(names::collective).filter(is_candidate).filter(agrees_with_checks);
        if let Some(collective) = by_command.or(self.given.filter(is_candidate)) {
            return Ok(collective);
        }
        let mut by_file_name = names::collectives_in(self.file_name);
        by_file_name.retain(|collective| is_candidate(collective) && agrees_with_checks(collective));
        let (collective, reason) = match (by_checks, &by_file_name[..]) {
            (Some(collective), [named]) if collective == *named => return Ok(collective),
            (_, &[collective]) => (collective, "the file's name"),
            (Some(collective), _) => (collective, "whether it checked its result in place"),
            (None, _) => {
                let names = text::list(candidates.iter().map(|collective| collective.name()));
                let cause = format!("the log does not say which collective this is, and its columns fit {names}");
                return Err(refusal(self.line, cause, "give it with `--set workload.collective=NAME`"));
            }
        };
        warnings.push(format!(
            "the run does not name its collective; by its columns and by {reason}, it is {}; if not, give \
             `--set workload.collective=NAME`",
            collective.with_article()
        ));
        Ok(collective)
    }

    /// Tells collectives apart by whether the test checked its result in place.
    fn choose_by_checks(&self, candidates: &[Collective]) -> Option<Collective> {
        let row = self.rows.iter().find(|row| row.check != Check::Skipped && row.in_place_check.is_some())?;
        let was_skipped = row.in_place_check == Some(Check::Skipped);
        let mut fitting = candidates.iter().filter(|&&collective| skips_in_place(collective) == was_skipped);
        let first = fitting.next()?;
        fitting.next().is_none().then_some(*first)
    }
}

/// Returns whether the test of a collective never checks its result in place.
fn skips_in_place(collective: Collective) -> bool {
    matches!(collective, Collective::AllToAll | Collective::SendRecv)
}
