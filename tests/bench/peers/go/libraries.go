package main

import (
	"context"
	"log"
	"math"
	"time"

	"github.com/go-redsync/redsync/v4"
	pools "github.com/go-redsync/redsync/v4/redis"
	overGoRedis "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	overRueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

// A library prepares a lock once. Calling that waits for the grant, and returns the call that
// releases it and waits for Redis's answer; or nil, if `patience` ended first.
type library func(patience context.Context, name string) (lock func() (unlock func()))

// A lease of 0 is the library's default.
func connect(variant, address string, lease time.Duration) library {
	options := rueidis.ClientOption{InitAddress: []string{address}}
	switch variant {
	case "tracking", "noloop-tracking":
		return newRueidislock(options, lease, variant == "noloop-tracking")
	case "go-redis":
		return newRedsync(overGoRedis.NewPool(redis.NewClient(&redis.Options{Addr: address})))
	case "rueidis":
		options.PipelineMultiplex = -1
		client, err := rueidis.NewClient(options)
		must(err)
		return newRedsync(overRueidis.NewPool(rueidiscompat.NewAdapter(client)))
	}
	log.Fatal("unknown variant ", variant)
	return nil
}

func newRueidislock(options rueidis.ClientOption, lease time.Duration, noLoop bool) library {
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   options,
		KeyMajority:    1,
		KeyValidity:    lease,
		NoLoopTracking: noLoop,
		// At its default of 20 ms it would give up on requests that are merely queued, and then
		// wait for a wake-up that may never come.
		TryNextAfter: time.Minute,
	})
	must(err)
	return func(patience context.Context, name string) func() func() {
		return func() func() {
			_, unlock, err := locker.WithContext(patience, name)
			if err != nil && patience.Err() != nil {
				return nil
			}
			must(err)
			return unlock
		}
	}
}

func newRedsync(pool pools.Pool) library {
	locks := redsync.New(pool)
	return func(_ context.Context, name string) func() func() {
		mutex := locks.NewMutex(name, redsync.WithTries(math.MaxInt))
		unlock := func() {
			_, err := mutex.Unlock()
			must(err)
		}
		return func() func() {
			must(mutex.Lock())
			return unlock
		}
	}
}
