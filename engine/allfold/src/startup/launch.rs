//! What the environment says about this process's place in a job.

use super::check_place;
use crate::config::Variables;
use crate::{Error, ErrorKind, Result};

/// The longest token, which keeps a greeting a fixed size.
pub(super) const MAX_TOKEN_BYTES: usize = 256;

/// Variables in which other launchers give a job's size.
const FOREIGN_SIZES: [&str; 4] =
    ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"];

/// One rank of several.
#[derive(Debug)]
pub(super) struct Launch {
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Where rank 0 listens: `host:port`, or `@name` for an abstract Unix socket.
    pub(super) root: String,
    pub(super) token: String,
}

impl Launch {
    /// `None` for a process that is on its own.
    pub(super) fn from_variables(variables: &Variables) -> Result<Option<Self>> {
        let invalid = |problem: String| Error::local(ErrorKind::InvalidSetting, problem);
        let missing = |name| {
            invalid(format!(
                "{name} is not set: a rank needs ALLFOLD_RANK, ALLFOLD_SIZE, ALLFOLD_ROOT and ALLFOLD_TOKEN"
            ))
        };
        let number =
            |name| variables.read(name, |text| text.parse().or(Err("expected a whole number")));
        let (rank, size) = match (number("ALLFOLD_RANK")?, number("ALLFOLD_SIZE")?) {
            (Some(rank), Some(size)) => (rank, size),
            (None, None) => return Self::check_alone(variables).map(|()| None),
            (None, _) => return Err(missing("ALLFOLD_RANK")),
            (_, None) => return Err(missing("ALLFOLD_SIZE")),
        };
        check_place(rank, size)
            .map_err(|problem| invalid(format!("ALLFOLD_RANK and ALLFOLD_SIZE: {problem}")))?;
        if size == 1 {
            return Ok(None);
        }
        let root = variables.read("ALLFOLD_ROOT", |text| {
            let has_port =
                text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            (has_port || text.starts_with('@'))
                .then(|| text.to_owned())
                .ok_or("expected host:port or @name")
        })?;
        let token = variables.get("ALLFOLD_TOKEN").ok_or_else(|| missing("ALLFOLD_TOKEN"))?;
        if token.len() > MAX_TOKEN_BYTES {
            return Err(invalid(format!("ALLFOLD_TOKEN is longer than {MAX_TOKEN_BYTES} bytes")));
        }
        let root = root.ok_or_else(|| missing("ALLFOLD_ROOT"))?;
        Ok(Some(Self { rank, size, root, token: token.to_owned() }))
    }

    /// One of many that quietly became rank 0 of 1 would compute a wrong answer.
    fn check_alone(variables: &Variables) -> Result<()> {
        let size = |name| variables.get(name)?.parse::<usize>().ok().filter(|&size| size > 1);
        match FOREIGN_SIZES.into_iter().find_map(|name| Some((name, size(name)?))) {
            None => Ok(()),
            Some((name, size)) => Err(Error::local(
                ErrorKind::Startup,
                format_args!(
                    "{name} says that this process is one of {size}, but allfold cannot join that \
                     launcher's job: use `allfold run`, or set ALLFOLD_RANK, ALLFOLD_SIZE, \
                     ALLFOLD_ROOT and ALLFOLD_TOKEN"
                ),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &str) -> Result<Option<Launch>> {
        let pairs = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
        Launch::from_variables(&Variables::new(pairs))
    }

    #[test]
    fn a_process_is_alone_unless_a_launcher_says_otherwise() {
        for alone in
            ["", "ALLFOLD_RANK=0 ALLFOLD_SIZE=1 PMI_SIZE=4", "PMI_SIZE=1", "SLURM_NTASKS=8"]
        {
            assert!(read(alone).unwrap().is_none(), "{alone}");
        }
        assert_eq!(read("OMPI_COMM_WORLD_SIZE=4").unwrap_err().kind(), ErrorKind::Startup);
    }

    #[test]
    fn a_half_described_job_is_refused() {
        for (settings, cause) in [
            ("ALLFOLD_SIZE=2", "ALLFOLD_RANK is not set"),
            ("ALLFOLD_RANK=0", "ALLFOLD_SIZE is not set"),
            ("ALLFOLD_RANK=one ALLFOLD_SIZE=2", "ALLFOLD_RANK=\"one\": expected a whole number"),
            ("ALLFOLD_RANK=2 ALLFOLD_SIZE=2", "rank 2 is out of range"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=99999", "1 to 4096 ranks"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_TOKEN=t", "ALLFOLD_ROOT is not set"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_ROOT=@job", "ALLFOLD_TOKEN is not set"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_ROOT=localhost", "expected host:port"),
        ] {
            let error = read(settings).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
