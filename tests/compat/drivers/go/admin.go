package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type admin struct{ *kadm.Client }

func openAdmin(asked request) (client, error) {
	made, err := connect(asked)
	return admin{kadm.NewClient(made)}, err
}

func (a admin) serve(asked request) (any, error) {
	topic, group, partition := asked.Topic, asked.Group, asked.Partition
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, asked.Offset, -1)
	switch asked.Op {
	case "describe_cluster":
		cluster, err := a.BrokerMetadata(forever)
		return object{"id": cluster.Cluster, "brokers": cluster.Brokers.NodeIDs()}, err
	case "create_topic":
		settings := map[string]*string{}
		for key, value := range asked.Settings {
			settings[key] = &value
		}
		_, err := a.CreateTopic(forever, asked.Partitions, -1, settings, topic)
		return nil, err
	case "grow_topic":
		grown, err := a.UpdatePartitions(forever, int(asked.Partitions), topic)
		return nil, cmp.Or(err, grown.Error())
	case "delete_topic":
		_, err := a.DeleteTopic(forever, topic)
		return nil, err
	case "list_topics":
		topics, err := a.ListTopics(forever)
		return topics.Names(), err
	case "describe_topic":
		return a.describeTopic(topic)
	case "topic_settings":
		return a.topicSettings(topic)
	case "alter_topic":
		edits := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: asked.Key, Value: &asked.Value}}
		altered, err := a.AlterTopicConfigs(forever, edits, topic)
		if err != nil {
			return nil, err
		}
		return nil, altered[0].Err
	case "list_offset":
		listed, err := a.listOffsets(topic, asked.Timestamp)
		return listed[topic][partition].Offset, cmp.Or(err, listed.Error())
	case "delete_records":
		deleted, err := a.DeleteRecords(forever, offsets)
		return deleted[topic][partition].LowWatermark, cmp.Or(err, deleted.Error())
	case "list_groups":
		listed, err := a.ListGroups(forever)
		groups := object{}
		for name, each := range listed {
			groups[name] = object{
				"type":  strings.ToLower(each.GroupType),
				"state": strings.ToLower(each.State),
			}
		}
		return groups, err
	case "describe_group":
		return a.describeGroup(group)
	case "group_offsets":
		fetched, err := a.FetchOffsets(forever, group)
		all := [][3]any{}
		for _, each := range fetched.Sorted() {
			all = append(all, [3]any{each.Topic, each.Partition, each.At})
		}
		return all, cmp.Or(err, fetched.Error())
	case "set_group_offset":
		return nil, a.CommitAllOffsets(forever, group, offsets)
	case "delete_group_offset":
		deleted, err := a.DeleteOffsets(forever, group, offsets.TopicsSet())
		return nil, cmp.Or(err, deleted[topic][partition])
	case "delete_group":
		_, err := a.DeleteGroup(forever, group)
		return nil, err
	case "close":
		a.Close()
		return nil, nil
	}
	return nil, errors.ErrUnsupported
}

func (a admin) describeTopic(topic string) (any, error) {
	topics, err := a.ListTopics(forever, topic)
	var partitions []object
	for _, each := range topics[topic].Partitions.Sorted() {
		shown := object{"leader": each.Leader, "replicas": each.Replicas, "isr": each.ISR}
		partitions = append(partitions, shown)
	}
	return partitions, cmp.Or(err, topics.Error())
}

func (a admin) topicSettings(topic string) (any, error) {
	described, err := a.DescribeTopicConfigs(forever, topic)
	if err != nil {
		return nil, err
	}
	settings := object{}
	for _, each := range described[0].Configs {
		settings[each.Key] = each.Value
	}
	return settings, described[0].Err
}

func (a admin) listOffsets(topic string, timestamp int64) (kadm.ListedOffsets, error) {
	switch timestamp {
	case -1:
		return a.ListEndOffsets(forever, topic)
	case -2:
		return a.ListStartOffsets(forever, topic)
	case -3:
		return a.ListMaxTimestampOffsets(forever, topic)
	}
	return a.ListOffsetsAfterMilli(forever, timestamp, topic)
}

// Like the other libraries, it asks for a classic group if there is no consumer group.
func (a admin) describeGroup(group string) (any, error) {
	members := object{}
	show := func(state, assignor string, by kadm.BrokerDetail) object {
		state = strings.ToLower(state)
		return object{"state": state, "assignor": assignor, "coordinator": by.NodeID, "members": members}
	}

	consumers, err := a.DescribeConsumerGroups(forever, group)
	if found := consumers[group]; !errors.Is(found.Err, kerr.GroupIDNotFound) {
		for _, member := range found.Members {
			held := map[string][]int32{}
			member.Assignment.Each(func(topic string, index int32) {
				held[topic] = append(held[topic], index)
			})
			members[member.ClientID] = object{"instance": member.InstanceID, "partitions": pairs(held)}
		}
		return show(found.State, found.AssignorName, found.Coordinator), cmp.Or(err, found.Err)
	}

	classics, err := a.DescribeGroups(forever, group)
	found := classics[group]
	for _, member := range found.Members {
		held := map[string][]int32{}
		if assignment, ok := member.Assigned.AsConsumer(); ok {
			for _, each := range assignment.Topics {
				held[each.Topic] = each.Partitions
			}
		}
		members[member.ClientID] = object{"instance": member.InstanceID, "partitions": pairs(held)}
	}
	return show(found.State, found.Protocol, found.Coordinator), cmp.Or(err, found.Err)
}
