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
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

var (
	inform        = flag.Bool("inform", true, "run an informer on the ConfigMaps of every namespace")
	selector      = flag.String("selector", "", "the informer's label `selector`")
	lock          = flag.String("lock", "", "stand for election on the Lease `namespace/name`")
	leaseDuration = flag.Duration("lease-duration", 15*time.Second, "how long the lock lasts without renewal")
	write         = flag.String("write", "", "patch the ConfigMap `namespace/name` in a loop")
	writeInterval = flag.Duration("write-interval", 50*time.Millisecond, "the pause between writes")
	churn         = flag.String("churn", "", "create, patch and delete ConfigMaps in these comma-separated `namespaces`")
	seed          = flag.Uint64("seed", 0, "decides the choices of --churn")
	contents      = flag.Bool("contents", false, "report each object's version and data, and the whole cache at the end")
	useJSON       = flag.Bool("json", false, "speak JSON, not protobuf")
	reloadToken   = flag.Bool("reload-token", false, "read the token again after a 401, and not only once a minute")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "client-go:", err)
		os.Exit(1)
	}
}

func run() error {
	if !*inform && *lock == "" && *write == "" && *churn == "" {
		return errors.New("nothing to do: with --inform=false, give --lock, --write or --churn")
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
	if *churn != "" {
		tasks.Go(func() error { return runChurn(ctx, client, strings.Split(*churn, ","), *selector) })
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
	if *useJSON {
		config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	}
	if *reloadToken {
		config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(config.BearerTokenFile)))
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	// As in controller-runtime: with no limiter in the client, any throttling that a test sees is the server's.
	config.QPS = -1
	config.Wrap(reportReads)
	return kubernetes.NewForConfig(config)
}
