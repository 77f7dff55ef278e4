//! Finds the address at which each node can be reached.
//!
//! The driver dials the address that a node broadcasts, even if it was given another. Behind a published port or a
//! tunnel that leads nowhere, or to some other server. So each contact point is asked which node it is, and that node's
//! connections go there. With fewer contact points than nodes, one may be a load balancer, which answers as another
//! node each time; then the broadcast addresses are used.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::Node;
use scylla::errors::TranslationError;
use scylla::policies::address_translator::{AddressTranslator, UntranslatedPeer};
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::statement::Statement;
use sparkify_runtime::Permanent;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use uuid::Uuid;

const WHO_ANSWERS: &str = "SELECT host_id, rpc_address, data_center FROM system.local";
/// A node that is frozen accepts a connection and then says nothing.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the other contact points once one has answered.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(2);
/// The driver asks for every node's address at once, and one survey serves them all.
const SURVEY_LIFETIME: Duration = Duration::from_secs(2);

/// What a contact point said of itself.
#[derive(Clone)]
pub struct Answer {
    pub host_id: Uuid,
    /// Where we reached it.
    address: SocketAddr,
    broadcast: IpAddr,
    nodes_in_datacenter: usize,
}

impl Answer {
    fn is_direct(&self) -> bool {
        self.address.ip() == self.broadcast
    }
}

pub struct Routes {
    /// The credentials and TLS settings, with no nodes.
    builder: SessionBuilder,
    contact_points: Vec<String>,
    survey: Mutex<Survey>,
}

struct Survey {
    /// By contact point. One that falls silent keeps its last answer, so that its node is not sought elsewhere.
    answers: BTreeMap<String, Answer>,
    taken: Instant,
}

impl Routes {
    /// Fails unless one of the contact points answers.
    pub async fn find(builder: &SessionBuilder, contact_points: &[String]) -> Result<Arc<Routes>> {
        let survey = Survey { answers: ask_all(builder, contact_points).await?, taken: Instant::now() };
        let (builder, contact_points) = (builder.clone(), contact_points.to_vec());
        Ok(Arc::new(Routes { builder, contact_points, survey: Mutex::new(survey) }))
    }

    /// A session whose connections follow these routes.
    pub async fn open_session(self: &Arc<Self>) -> Result<Session> {
        let builder = self.builder.clone().known_nodes(&self.contact_points).address_translator(self.clone());
        let session = builder.build().await?;
        self.check(&session).await?;
        Ok(session)
    }

    pub async fn answers(&self) -> Vec<Answer> {
        self.survey.lock().await.answers.values().cloned().collect()
    }

    fn has_contact_point_for_each_node(&self, answer: &Answer) -> bool {
        self.contact_points.len() >= answer.nodes_in_datacenter
    }

    /// Fails if the session reaches no node, or reaches another server in a node's place.
    async fn check(&self, session: &Session) -> Result<()> {
        let cluster = session.get_cluster_state();
        let nodes = cluster.get_nodes_info();
        let advice = format!(
            "behind published ports or tunnels, give --cassandra a separate address for each of the {} nodes",
            nodes.len()
        );
        let connected: Vec<_> = nodes.iter().filter(|node| node.is_connected()).collect();
        if connected.is_empty() {
            if self
                .answers()
                .await
                .iter()
                .all(|answer| self.has_contact_point_for_each_node(answer) || answer.is_direct())
            {
                bail!("the connections to the nodes failed");
            }
            let addresses = nodes.iter().map(|node| node.address.to_string()).collect::<Vec<_>>().join(", ");
            bail!(Permanent(format!("no node answers at the address that it broadcasts ({addresses}); {advice}")));
        }
        let found = join_all(connected.iter().map(|node| host_id_behind(session, node))).await;
        for (node, found) in connected.iter().zip(found) {
            if found.is_some_and(|host_id| host_id != node.host_id) {
                let (host_id, address) = (node.host_id, node.address);
                bail!(Permanent(format!("another server answers in place of node {host_id}, at {address}; {advice}")));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl AddressTranslator for Routes {
    async fn translate_address(&self, node: &UntranslatedPeer) -> Result<SocketAddr, TranslationError> {
        let mut survey = self.survey.lock().await;
        if survey.taken.elapsed() > SURVEY_LIFETIME {
            survey.answers.extend(ask_all(&self.builder, &self.contact_points).await.unwrap_or_default());
            survey.taken = Instant::now();
        }
        let broadcast = node.untranslated_address();
        let is_own = |answer: &&Answer| answer.host_id == node.host_id() && answer.broadcast == broadcast.ip();
        if let Some(own) = survey.answers.values().find(is_own)
            && self.has_contact_point_for_each_node(own)
        {
            return Ok(own.address);
        }
        if survey.answers.values().any(|answer| answer.address == broadcast && answer.host_id != node.host_id()) {
            return Err(TranslationError::NoRuleForHost(node.host_id()));
        }
        Ok(broadcast)
    }
}

/// The answers by contact point or, if there are none, the last failure.
async fn ask_all(builder: &SessionBuilder, contact_points: &[String]) -> Result<BTreeMap<String, Answer>> {
    let ask_one = async |name: String| (ask_by_name(builder, &name).await, name);
    let mut pending: FuturesUnordered<_> = contact_points.iter().cloned().map(ask_one).collect();
    let mut answers = BTreeMap::new();
    let mut failure = anyhow!("no answer within {ANSWER_TIMEOUT:?}");
    let mut patience = ANSWER_TIMEOUT;
    while let Ok(Some((outcome, name))) = timeout(patience, pending.next()).await {
        match outcome {
            Ok(answer) => {
                answers.insert(name, answer);
                patience = STRAGGLER_TIMEOUT;
            }
            Err(error) => failure = error,
        }
    }
    if answers.is_empty() { Err(failure) } else { Ok(answers) }
}

/// Tries each address of a `HOST` or `HOST:PORT` until one accepts a connection.
async fn ask_by_name(builder: &SessionBuilder, name: &str) -> Result<Answer> {
    const USUAL_PORT: u16 = 9042;
    let connection = match name.rsplit_once(':') {
        Some(_) if name.parse::<IpAddr>().is_err() => TcpStream::connect(name).await,
        _ => TcpStream::connect((name, USUAL_PORT)).await,
    };
    let address = connection?.peer_addr()?;
    ask(builder, address).await
}

async fn ask(builder: &SessionBuilder, address: SocketAddr) -> Result<Answer> {
    let only_there = Arc::new(OneConnection { address, stands_for: OnceLock::new() });
    let builder = builder.clone().known_node_addr(address).address_translator(only_there);
    let session = builder.fetch_schema_metadata(false).build().await?;
    let rows = session.query_unpaged(WHO_ANSWERS, ()).await?.into_rows_result()?;
    let (host_id, broadcast, datacenter) = rows.single_row::<(Uuid, IpAddr, String)>()?;
    let cluster = session.get_cluster_state();
    let neighbours = cluster.get_nodes_info().iter().filter(|node| node.datacenter.as_ref() == Some(&datacenter));
    Ok(Answer { host_id, address, broadcast, nodes_in_datacenter: neighbours.count() })
}

/// The driver cannot be told to query a bare address. With this it connects to one, for whichever node it names first.
struct OneConnection {
    address: SocketAddr,
    stands_for: OnceLock<Uuid>,
}

#[async_trait]
impl AddressTranslator for OneConnection {
    async fn translate_address(&self, node: &UntranslatedPeer) -> Result<SocketAddr, TranslationError> {
        if *self.stands_for.get_or_init(|| node.host_id()) == node.host_id() {
            Ok(self.address)
        } else {
            Err(TranslationError::NoRuleForHost(node.host_id()))
        }
    }
}

/// The node that answers on `node`'s connection, if any does.
async fn host_id_behind(session: &Session, node: &Arc<Node>) -> Option<Uuid> {
    let rows = session.query_unpaged(addressed_to(node, WHO_ANSWERS), ()).await.ok()?.into_rows_result().ok()?;
    let (host_id, _, _) = rows.single_row::<(Uuid, IpAddr, String)>().ok()?;
    Some(host_id)
}

/// A statement that only `node` is asked to run.
pub fn addressed_to(node: &Arc<Node>, cql: impl Into<String>) -> Statement {
    let mut statement = Statement::new(cql);
    let target = NodeIdentifier::Node(node.clone());
    statement.set_load_balancing_policy(Some(SingleTargetLoadBalancingPolicy::new(target, None)));
    statement
}
