// Command widget-operator is an ordinary controller-runtime operator: it elects one leader, which watches
// Widgets in every namespace and records in each one's status which pod reconciled it.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// version is "v1", "v2" or "v3", and is set at build time: -ldflags "-X main.version=v2".
var version = "v1"

func main() {
	flag.Parse()
	log := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	ctrl.SetLogger(log)
	klog.SetLogger(log)
	if err := run(log); err != nil {
		log.Error(err, "stopped")
		os.Exit(1)
	}
}

func run(log logr.Logger) error {
	if version != "v1" && version != "v2" && version != "v3" {
		return fmt.Errorf("built as version %q: build it as v1, v2 or v3", version)
	}
	pod := os.Getenv("POD_NAME")
	if pod == "" {
		return errors.New("POD_NAME is not set: set it to the pod's metadata.name")
	}
	delay, err := time.ParseDuration(cmp.Or(os.Getenv("RECONCILE_DELAY"), "0"))
	if err != nil {
		return fmt.Errorf("reading RECONCILE_DELAY: %w", err)
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("finding the cluster: %w", err)
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                        newScheme(),
		LeaderElection:                true,
		LeaderElectionID:              "widget-operator-lock",
		LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress:        ":8081",
		Metrics:                       metrics.Options{BindAddress: "0"},
		WebhookServer:                 newWebhookServer(),
	})
	if err != nil {
		return fmt.Errorf("creating the manager: %w", err)
	}
	if err := manager.AddReadyzCheck("ping", healthz.Ping); err != nil {
		return fmt.Errorf("adding the readiness check: %w", err)
	}
	widgets := &reconciler{client: manager.GetClient(), pod: pod, echo: version != "v1", expire: version == "v3", delay: delay}
	controller := ctrl.NewControllerManagedBy(manager).For(&Widget{}).WithEventFilter(logDeletions(log))
	if err := ownConfigMaps(manager, controller, widgets); err != nil {
		return fmt.Errorf("owning ConfigMaps: %w", err)
	}
	if err := controller.Complete(widgets); err != nil {
		return fmt.Errorf("creating the controller: %w", err)
	}
	if err := cacheSecrets(manager); err != nil {
		return fmt.Errorf("caching Secrets: %w", err)
	}
	if err := serveWebhook(manager, pod); err != nil {
		return fmt.Errorf("creating the webhook: %w", err)
	}
	if err := driveMembers(manager, *widgets); err != nil {
		return fmt.Errorf("adding a member cluster: %w", err)
	}
	log.Info("starting", "version", version, "pod", pod)
	return manager.Start(ctrl.SetupSignalHandler())
}
