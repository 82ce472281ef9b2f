// Command client-go plays an operator: it uses the stock in-cluster configuration and protobuf, and reports
// what it sees as one JSON object a line. ../README.md lists the events.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

var (
	inform        = flag.Bool("inform", true, "run an informer on the ConfigMaps of every namespace")
	selector      = flag.String("selector", "", "the informer's label `selector`")
	lock          = flag.String("lock", "", "stand for election on the Lease `namespace/name`")
	leaseDuration = flag.Duration("lease-duration", 15*time.Second, "how long the lock lasts without renewal")
	write         = flag.String("write", "", "patch the ConfigMap `namespace/name` in a loop")
	writeInterval = flag.Duration("write-interval", 50*time.Millisecond, "the pause between writes")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "client-go:", err)
		os.Exit(1)
	}
}

func run() error {
	if !*inform && *lock == "" && *write == "" {
		return errors.New("nothing to do: with --inform=false, give --lock or --write")
	}
	client, err := connect()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	tasks, ctx := errgroup.WithContext(ctx)
	if *inform {
		tasks.Go(func() error { return runInformer(ctx, client, *selector) })
	}
	if *lock != "" {
		tasks.Go(func() error { return runElection(ctx, client, *lock, *leaseDuration) })
	}
	if *write != "" {
		tasks.Go(func() error { return runWriter(ctx, client, *write, *writeInterval) })
	}
	return tasks.Wait()
}

func connect() (*kubernetes.Clientset, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// As in controller-runtime: with no limiter in the client, any throttling that a test sees is the server's.
	config.QPS = -1
	config.Wrap(reportReads)
	return kubernetes.NewForConfig(config)
}
