//! The requests to Kafka that rdkafka has no safe call for, or whose answer it cuts short. Every call blocks.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use std::{fmt, ptr};

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

/// Why a request failed.
#[derive(Debug)]
pub(crate) struct Failure {
    pub code: Code,
    /// In the broker's own words, if it gave any.
    pub explanation: String,
}

impl From<Code> for Failure {
    fn from(code: Code) -> Failure {
        Failure { code, explanation: code.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.explanation)
    }
}

/// A topic's id as Kafka's own tools print it, or `None` if the broker gives topics no ids.
pub(crate) fn topic_id(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Result<Option<String>, Failure> {
    let name = c_string(topic)?;
    let mut request = Request::new(client, timeout);
    // SAFETY: the call copies its arguments. What is read from the reply is copied while `request` still owns it.
    unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        c::rd_kafka_DescribeTopics(client.native_ptr(), topics, request.options, request.queue);
        c::rd_kafka_TopicCollection_destroy(topics);

        let result = c::rd_kafka_event_DescribeTopics_result(request.wait()?);
        let described = sole_item(|count| c::rd_kafka_DescribeTopics_result_topics(result, count))?;
        check(c::rd_kafka_TopicDescription_error(described))?;
        let id = c::rd_kafka_TopicDescription_topic_id(described);
        if c::rd_kafka_Uuid_most_significant_bits(id) == 0 && c::rd_kafka_Uuid_least_significant_bits(id) == 0 {
            return Ok(None);
        }
        Ok(Some(text(c::rd_kafka_Uuid_base64str(id)).replace('+', "-").replace('/', "_")))
    }
}

/// The host of each member of a group, or `None` if there is no such group.
///
/// This asks the group's coordinator. rdkafka's own call asks every broker, and succeeds though that one is silent.
pub(crate) fn group_members(
    client: &Client<impl ClientContext>,
    group: &str,
    timeout: Duration,
) -> Result<Option<Vec<String>>, Failure> {
    const DEAD: c::rd_kafka_consumer_group_state_t =
        c::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_DEAD;
    let name = c_string(group)?;
    let mut request = Request::new(client, timeout);
    // SAFETY: as in `topic_id`.
    unsafe {
        c::rd_kafka_DescribeConsumerGroups(client.native_ptr(), &mut name.as_ptr(), 1, request.options, request.queue);

        let result = c::rd_kafka_event_DescribeConsumerGroups_result(request.wait()?);
        let described = sole_item(|count| c::rd_kafka_DescribeConsumerGroups_result_groups(result, count))?;
        match check(c::rd_kafka_ConsumerGroupDescription_error(described)) {
            Err(failure) if failure.code == Code::GroupIdNotFound => return Ok(None),
            outcome => outcome?,
        }
        if c::rd_kafka_ConsumerGroupDescription_state(described) == DEAD {
            return Ok(None);
        }
        let mut hosts = Vec::new();
        for index in 0..c::rd_kafka_ConsumerGroupDescription_member_count(described) {
            let member = c::rd_kafka_ConsumerGroupDescription_member(described, index);
            hosts.push(text(c::rd_kafka_MemberDescription_host(member)).trim_start_matches('/').to_owned());
        }
        Ok(Some(hosts))
    }
}

pub(crate) struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replicas: i32,
    pub settings: &'a [(&'a str, &'a str)],
    /// Only ask whether the broker would accept it.
    pub is_trial: bool,
}

/// rdkafka's own call drops the broker's explanation of a refusal.
pub(crate) fn create_topic(
    client: &Client<impl ClientContext>,
    topic: &NewTopic,
    timeout: Duration,
) -> Result<(), Failure> {
    let (name, settings) = (c_string(topic.name)?, c_pairs(topic.settings)?);
    let mut request = Request::new(client, timeout);
    // SAFETY: as in `topic_id`. No message is written to a buffer of size 0.
    unsafe {
        let mut new = c::rd_kafka_NewTopic_new(name.as_ptr(), topic.partitions, topic.replicas, ptr::null_mut(), 0);
        if new.is_null() {
            return Err(Code::InvalidArgument.into());
        }
        for (key, value) in &settings {
            c::rd_kafka_NewTopic_set_config(new, key.as_ptr(), value.as_ptr());
        }
        c::rd_kafka_AdminOptions_set_validate_only(request.options, topic.is_trial.into(), ptr::null_mut(), 0);
        c::rd_kafka_CreateTopics(client.native_ptr(), &mut new, 1, request.options, request.queue);
        c::rd_kafka_NewTopic_destroy(new);

        let result = c::rd_kafka_event_CreateTopics_result(request.wait()?);
        let outcome = sole_item(|count| c::rd_kafka_CreateTopics_result_topics(result, count))?;
        match c::rd_kafka_topic_result_error(outcome).into() {
            Code::NoError => Ok(()),
            code => Err(Failure { code, explanation: text(c::rd_kafka_topic_result_error_string(outcome)) }),
        }
    }
}

/// Sets these and keeps the topic's other settings, which rdkafka's own call would reset.
pub(crate) fn alter_topic(
    client: &Client<impl ClientContext>,
    topic: &str,
    settings: &[(&str, &str)],
    timeout: Duration,
) -> Result<(), Failure> {
    const SET: c::rd_kafka_AlterConfigOpType_t = c::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
    let (name, settings) = (c_string(topic)?, c_pairs(settings)?);
    let mut request = Request::new(client, timeout);
    // SAFETY: as in `topic_id`. Adding a setting fails only if its name or value is null.
    unsafe {
        let mut resource =
            c::rd_kafka_ConfigResource_new(c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, name.as_ptr());
        for (key, value) in &settings {
            c::rd_kafka_ConfigResource_add_incremental_config(resource, key.as_ptr(), SET, value.as_ptr());
        }
        c::rd_kafka_IncrementalAlterConfigs(client.native_ptr(), &mut resource, 1, request.options, request.queue);
        c::rd_kafka_ConfigResource_destroy(resource);

        let result = c::rd_kafka_event_IncrementalAlterConfigs_result(request.wait()?);
        let outcome = sole_item(|count| c::rd_kafka_IncrementalAlterConfigs_result_resources(result, count))?;
        match c::rd_kafka_ConfigResource_error(outcome).into() {
            Code::NoError => Ok(()),
            code => Err(Failure { code, explanation: text(c::rd_kafka_ConfigResource_error_string(outcome)) }),
        }
    }
}

/// Owns what librdkafka needs for one request, and then its reply.
struct Request {
    options: *mut c::rd_kafka_AdminOptions_t,
    queue: *mut c::rd_kafka_queue_t,
    reply: *mut c::rd_kafka_event_t,
    timeout_ms: i32,
}

impl Request {
    fn new(client: &Client<impl ClientContext>, timeout: Duration) -> Request {
        let timeout_ms = timeout.as_millis() as i32;
        // SAFETY: each caller drops the request before its borrow of the client ends.
        unsafe {
            let any_request = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = c::rd_kafka_AdminOptions_new(client.native_ptr(), any_request);
            c::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
            Request { options, queue: c::rd_kafka_queue_new(client.native_ptr()), reply: ptr::null_mut(), timeout_ms }
        }
    }

    /// The reply, which lives as long as the request. Call it once.
    fn wait(&mut self) -> Result<*mut c::rd_kafka_event_t, Failure> {
        // SAFETY: the queue is alive, and a null reply is not read.
        unsafe {
            self.reply = c::rd_kafka_queue_poll(self.queue, self.timeout_ms);
            if self.reply.is_null() {
                return Err(Code::OperationTimedOut.into());
            }
            match c::rd_kafka_event_error(self.reply).into() {
                Code::NoError => Ok(self.reply),
                code => Err(Failure { code, explanation: text(c::rd_kafka_event_error_string(self.reply)) }),
            }
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: each is destroyed once. librdkafka drops a reply that comes after its queue is gone.
        unsafe {
            if !self.reply.is_null() {
                c::rd_kafka_event_destroy(self.reply);
            }
            c::rd_kafka_queue_destroy(self.queue);
            c::rd_kafka_AdminOptions_destroy(self.options);
        }
    }
}

/// The one item of a reply's list. `list` must return an array and store its length.
unsafe fn sole_item<T>(list: impl FnOnce(&mut usize) -> *mut *const T) -> Result<*const T, Failure> {
    let mut count = 0;
    let items = list(&mut count);
    // SAFETY: the array has an item.
    if count == 1 { Ok(unsafe { *items }) } else { Err(Code::BadMessage.into()) }
}

/// `error` must be null or alive.
unsafe fn check(error: *const c::rd_kafka_error_t) -> Result<(), Failure> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: it is alive.
    Err(Code::from(unsafe { c::rd_kafka_error_code(error) }).into())
}

/// `string` must be null or alive.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: it is alive, and librdkafka ends its strings with NUL.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

fn c_string(text: &str) -> Result<CString, Failure> {
    CString::new(text).map_err(|_| Code::InvalidArgument.into())
}

fn c_pairs(pairs: &[(&str, &str)]) -> Result<Vec<(CString, CString)>, Failure> {
    pairs.iter().map(|(key, value)| Ok((c_string(key)?, c_string(value)?))).collect()
}
