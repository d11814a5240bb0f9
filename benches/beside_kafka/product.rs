//! The two products, and the commands that format and start a node of each.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::support;

const KAFKA_VERSION: &str = "4.4.0";
/// Those that Kafka's start script gives its server.
const SERVER_FLAGS: &[&str] = &[
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];
/// A thread that ends takes its CPU time along, and that of the compilers is to be left out.
const KEEP_COMPILER_THREADS: &str = "-XX:-UseDynamicNumberOfCompilerThreads";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Product {
    Kafka,
    Tidemark,
}

#[derive(Clone)]
pub struct Program {
    pub product: Product,
    /// Tidemark's binary, or the folder of Kafka's jars.
    path: PathBuf,
}

impl Program {
    pub fn find(product: Product) -> Result<Self, String> {
        let path = match product {
            Product::Kafka => kafka_jars().map_err(|error| {
                format!("cannot fetch Kafka {KAFKA_VERSION}, which needs Java and Maven: {error}")
            })?,
            Product::Tidemark => {
                let named = env::var_os("TIDEMARK");
                let path = named.unwrap_or_else(|| env!("CARGO_BIN_EXE_tidemark").into());
                fs::canonicalize(&path).map_err(|error| format!("{}: {error}", path.display()))?
            }
        };
        Ok(Self { product, path })
    }

    pub fn format(&self, cluster_id: &str, properties: &Path) -> Command {
        let mut command = self.command(&["-XX:TieredStopAtLevel=1"], "kafka.tools.StorageTool");
        command.args(["format", "--cluster-id", cluster_id, "--config"]).arg(properties);
        command
    }

    pub fn server(&self, properties: &Path) -> Command {
        let flags = [SERVER_FLAGS, &[KEEP_COMPILER_THREADS]].concat();
        let mut command = self.command(&flags, "kafka.Kafka");
        if self.product == Product::Tidemark {
            command.arg("server");
        }
        command.arg(properties);
        command
    }

    /// One of Kafka's own tools, with the heap that its script gives it.
    pub fn tool(&self, class: &str) -> Command {
        assert_eq!(self.product, Product::Kafka);
        self.command(&["-Xmx512M"], &format!("org.apache.kafka.tools.{class}"))
    }

    /// Tidemark, without an argument.
    pub fn bare(&self) -> Command {
        assert_eq!(self.product, Product::Tidemark);
        self.command(&[], "")
    }

    /// The flags and the class are for Kafka.
    fn command(&self, java_flags: &[&str], class: &str) -> Command {
        if self.product == Product::Tidemark {
            let mut command = Command::new(&self.path);
            // Settings come from the properties alone.
            for (name, _) in support::tidemark().get_envs() {
                command.env_remove(name);
            }
            return command;
        }
        let home = env::var_os("JAVA_HOME");
        let mut java =
            Command::new(home.map_or("java".into(), |it| Path::new(&it).join("bin/java")));
        java.args(java_flags).args(["-Dlog4j2.level=WARN", "-cp"]);
        java.arg(self.path.join("*")).arg(class);
        java
    }
}

/// Fetches them on first use.
fn kafka_jars() -> io::Result<PathBuf> {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let jars = parent.join(format!("kafka-{KAFKA_VERSION}-with-tools"));
    if jars.is_dir() {
        return Ok(jars);
    }
    eprintln!("fetching Kafka {KAFKA_VERSION} into {}", jars.display());
    // The folder gets its name only when it is whole.
    fs::create_dir_all(parent)?;
    let work = tempfile::tempdir_in(parent)?;
    fs::write(work.path().join("pom.xml"), include_str!("pom.xml"))?;
    let status = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"])
        .arg(format!("-Dkafka.version={KAFKA_VERSION}"))
        .current_dir(work.path())
        .stdin(Stdio::null())
        .status()?;
    if !status.success() {
        return Err(io::Error::other(format!("mvn ended with {status}")));
    }
    fs::rename(work.path().join("jars"), &jars)?;
    Ok(jars)
}
