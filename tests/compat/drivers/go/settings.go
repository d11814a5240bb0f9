package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The settings that have a few values. An empty list is franz-go's default.
var choices = map[string][]kgo.Opt{
	"acks=all":                   {},
	"acks=1":                     {kgo.RequiredAcks(kgo.LeaderAck())},
	"acks=0":                     {kgo.RequiredAcks(kgo.NoAck())},
	"auto.offset.reset=earliest": {kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())},
	"compression.type=none":      {kgo.ProducerBatchCompression(kgo.NoCompression())},
	"compression.type=gzip":      {kgo.ProducerBatchCompression(kgo.GzipCompression())},
	"compression.type=snappy":    {kgo.ProducerBatchCompression(kgo.SnappyCompression())},
	"compression.type=lz4":       {kgo.ProducerBatchCompression(kgo.Lz4Compression())},
	"compression.type=zstd":      {kgo.ProducerBatchCompression(kgo.ZstdCompression())},
	"enable.auto.commit=true":    {},
	"enable.auto.commit=false":   {kgo.DisableAutoCommit()},
	"enable.idempotence=true":    {},
	"enable.idempotence=false":   {kgo.DisableIdempotentWrite()},
	"group.protocol=consumer":    {kgo.ServerSideBalancer()},

	"group.remote.assignor=uniform":                    {kgo.Balancers(kgo.StickyBalancer())},
	"group.remote.assignor=range":                      {kgo.Balancers(kgo.RangeBalancer())},
	"partition.assignment.strategy=range":              {kgo.Balancers(kgo.RangeBalancer())},
	"partition.assignment.strategy=roundrobin":         {kgo.Balancers(kgo.RoundRobinBalancer())},
	"partition.assignment.strategy=sticky":             {kgo.Balancers(kgo.StickyBalancer())},
	"partition.assignment.strategy=cooperative-sticky": {},
}

func options(key, value string) ([]kgo.Opt, error) {
	if chosen, ok := choices[key+"="+value]; ok {
		return chosen, nil
	}
	switch key {
	case "bootstrap.servers":
		return []kgo.Opt{kgo.SeedBrokers(strings.Split(value, ",")...)}, nil
	case "client.id":
		return []kgo.Opt{kgo.ClientID(value)}, nil
	case "group.id":
		return []kgo.Opt{kgo.ConsumerGroup(value)}, nil
	case "group.instance.id":
		return []kgo.Opt{kgo.InstanceID(value)}, nil
	}
	number, err := strconv.Atoi(value)
	span := time.Duration(number) * time.Millisecond
	option, ok := map[string]kgo.Opt{
		"auto.commit.interval.ms":   kgo.AutoCommitInterval(span),
		"fetch.max.wait.ms":         kgo.FetchMaxWait(span),
		"heartbeat.interval.ms":     kgo.HeartbeatInterval(span),
		"linger.ms":                 kgo.ProducerLinger(span),
		"max.partition.fetch.bytes": kgo.FetchMaxPartitionBytes(int32(number)),
		"metadata.max.age.ms":       kgo.MetadataMaxAge(span),
		"session.timeout.ms":        kgo.SessionTimeout(span),
	}[key]
	if !ok || err != nil {
		return nil, fmt.Errorf("the driver does not know %s=%s", key, value)
	}
	return []kgo.Opt{option}, nil
}

func connect(asked request, all ...kgo.Opt) (*kgo.Client, error) {
	prefix := func() string { return time.Now().Format(time.StampMilli) + " " + asked.Name + " " }
	all = append(all,
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, prefix)),
		// By default it asks for metadata at most every 5 s, which each fail-over would wait for.
		kgo.MetadataMinAge(100*time.Millisecond))
	for key, value := range asked.Settings {
		more, err := options(key, value)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return kgo.NewClient(all...)
}
